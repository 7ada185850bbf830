//! The resources and scopes of requests, which open traces hold on to and the journal repeats.

use std::sync::Arc;

use foldhash::HashSet;
use runtail_core::otlp::field::{group, request};
use runtail_core::otlp::{Origin, wire};

use super::Refusal;

const MAX_SHARED_LEN: usize = 2 << 20;
const MAX_REPEATED_LEN: usize = 256 << 20;

/// One copy of each recent origin. A sender repeats its own in every request.
#[derive(Default)]
pub(super) struct Origins {
    known: HashSet<Arc<Origin>>,
    len: usize,
}

impl Origins {
    pub(super) fn share(&mut self, origin: &Arc<Origin>) -> Arc<Origin> {
        if let Some(known) = self.known.get(origin) {
            return Arc::clone(known);
        }
        if self.len > MAX_SHARED_LEN {
            *self = Self::default();
        }
        self.len += size_of::<Origin>() + origin.size();
        self.known.insert(Arc::clone(origin));
        Arc::clone(origin)
    }
}

/// Refuses a request whose one large resource would be copied for each of a great many small spans.
pub(super) fn check_size(encoded: &[u8]) -> Result<(), Refusal> {
    let header_len = |encoded| {
        wire::bytes(encoded, group::HEADER).len() + wire::bytes(encoded, group::SCHEMA_URL).len()
    };
    let mut total = 0usize;
    for resource in wire::repeated(encoded, request::RESOURCE_SPANS) {
        let resource_len = header_len(resource);
        for scope in wire::repeated(resource, group::MEMBERS) {
            let copies = wire::repeated(scope, group::MEMBERS).count().max(1);
            total = total.saturating_add(copies.saturating_mul(resource_len + header_len(scope)));
        }
    }
    match total <= MAX_REPEATED_LEN {
        true => Ok(()),
        false => Err(Refusal::TooLarge),
    }
}
