//! Spans on their way from a file's decoder, which may meet them before their resource and scope.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use runtail_core::otlp::field::group::MEMBERS;
use runtail_core::otlp::{Origin, wire};

use super::Fault;

/// Spans cross to the reading thread in parcels of about this size.
const PARCEL: usize = 512 << 10;
/// A request is held until its end, so that one which is cut off can be left out whole. Past this
/// size its spans go on as they come.
const MAX_HELD: usize = 8 << 20;

/// Spans with one origin.
pub(super) struct Group {
    pub(super) origin: Arc<Origin>,
    spans: Vec<u8>,
}

impl Group {
    pub(super) fn spans(&self) -> impl Iterator<Item = &[u8]> {
        wire::repeated(&self.spans, MEMBERS)
    }
}

/// Collects a request's spans. A decoder fills in `origin` and ends each scope, resource and request.
#[derive(Default)]
pub(super) struct Groups {
    /// Without one, spans pile up until another collector [takes](Self::take_from) them.
    sender: Option<SyncSender<Vec<Group>>>,
    /// What is known so far of the open resource and scope.
    pub(super) origin: Origin,
    /// The spans of the open scope.
    spans: Vec<u8>,
    /// The ended scopes of the open resource, with the scope half of their origins.
    scopes: Vec<(Origin, Vec<u8>)>,
    /// The ended resources of the open request.
    request: Vec<Group>,
    held: usize,
    /// Whether spans of the open resource have gone on without one.
    left_without_resource: bool,
    /// Whether that resource then came.
    pub(super) had_late_resource: bool,
    parcel: Vec<Group>,
    parcel_len: usize,
    sent: u64,
}

impl Groups {
    pub(super) fn new(sender: SyncSender<Vec<Group>>) -> Self {
        Self {
            sender: Some(sender),
            ..Self::default()
        }
    }

    /// Adds a valid span to the open scope.
    pub(super) fn push(&mut self, span: &[u8]) -> Result<(), Fault> {
        wire::put_bytes(&mut self.spans, MEMBERS, span);
        self.held += wire::delimited_len(span.len());
        if self.held > MAX_HELD {
            self.left_without_resource |= self.origin.resource.is_empty();
            self.close_spans();
            self.close_scopes()?;
            self.end_request()?;
        }
        Ok(())
    }

    pub(super) fn end_scope(&mut self) {
        self.close_spans();
        self.origin.scope.clear();
        self.origin.scope_schema_url.clear();
    }

    pub(super) fn end_resource(&mut self) -> Result<(), Fault> {
        self.close_scopes()?;
        self.had_late_resource |=
            mem::take(&mut self.left_without_resource) && !self.origin.resource.is_empty();
        self.origin = Origin::default();
        Ok(())
    }

    pub(super) fn end_request(&mut self) -> Result<(), Fault> {
        self.sent += self.request.len() as u64;
        self.parcel.append(&mut self.request);
        self.parcel_len += mem::take(&mut self.held);
        if self.parcel_len
            >= if self.sender.is_some() {
                PARCEL
            } else {
                MAX_HELD
            }
        {
            self.parcel_len = 0;
            let parcel = mem::take(&mut self.parcel);
            match &self.sender {
                Some(sender) => sender.send(parcel).map_err(|_| Fault::Unwanted)?,
                None => return Err(Fault::Unwanted),
            }
        }
        Ok(())
    }

    /// Passes on the requests that `other` has ended.
    pub(super) fn take_from(&mut self, mut other: Self) -> Result<(), Fault> {
        self.request.append(&mut other.parcel);
        self.held += other.parcel_len;
        self.end_request()
    }

    /// Forgets whatever has not been ended.
    pub(super) fn discard_request(&mut self) {
        self.origin = Origin::default();
        self.spans.clear();
        self.scopes.clear();
        self.request.clear();
        (self.held, self.left_without_resource) = (0, false);
    }

    /// How many groups have been passed on.
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn finish(self) {
        // A reader that has gone has its own error to report.
        let _ = self.sender.map(|sender| sender.send(self.parcel));
    }

    fn close_spans(&mut self) {
        if !self.spans.is_empty() {
            let scope = Origin {
                scope: self.origin.scope.clone(),
                scope_schema_url: self.origin.scope_schema_url.clone(),
                ..Origin::default()
            };
            self.held += scope.scope.len() + size_of::<Origin>();
            // A copy fits exactly, and the buffer keeps its capacity for the next scope.
            self.scopes.push((scope, self.spans.clone()));
            self.spans.clear();
        }
    }

    fn close_scopes(&mut self) -> Result<(), Fault> {
        for (mut origin, spans) in mem::take(&mut self.scopes) {
            origin.resource.clone_from(&self.origin.resource);
            origin
                .resource_schema_url
                .clone_from(&self.origin.resource_schema_url);
            self.held += origin.resource.len() + origin.resource_schema_url.len();
            let origin = Arc::new(origin);
            self.request.push(Group { origin, spans });
            // Each scope has its own copy of the resource, which may be large.
            if self.held > MAX_HELD {
                self.end_request()?;
            }
        }
        Ok(())
    }
}
