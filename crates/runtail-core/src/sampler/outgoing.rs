//! Parcels that wait to be exported.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::parcel::{Class, Parcel};

/// A parcel's place in the queue: later parcels have higher tickets.
pub(crate) type Ticket = u64;

/// Failed and flagged runs go first. A parcel counts against the memory limit until it is settled.
#[derive(Debug, Default)]
pub struct Outgoing {
    queues: [VecDeque<Waiting>; 3],
    /// Parcels that were handed out and are not settled.
    taken: Vec<(Ticket, Arc<Parcel>)>,
    last_ticket: Ticket,
    bytes: usize,
    queued_bytes: usize,
    spans: u64,
}

#[derive(Debug)]
pub(super) struct Waiting {
    ticket: Ticket,
    since: u64,
    pub(super) parcel: Parcel,
}

impl Outgoing {
    pub(super) fn push(&mut self, parcel: Parcel, now: u64) {
        self.last_ticket += 1;
        self.count_in(&parcel);
        self.queues[parcel.label.class as usize].push_back(Waiting {
            ticket: self.last_ticket,
            since: now,
            parcel,
        });
    }

    fn count_in(&mut self, parcel: &Parcel) {
        self.bytes += parcel.footprint();
        self.queued_bytes += parcel.footprint();
        self.spans += parcel.label.spans;
    }

    fn count_out(&mut self, parcel: &Parcel) {
        self.bytes -= parcel.footprint();
        self.spans -= parcel.label.spans;
    }

    /// Hands out the oldest parcel of a class, which stays counted until it is settled.
    pub fn take(&mut self, class: Class) -> Option<Arc<Parcel>> {
        let Waiting { ticket, parcel, .. } = self.queues[class as usize].pop_front()?;
        self.queued_bytes -= parcel.footprint();
        let parcel = Arc::new(parcel);
        self.taken.push((ticket, Arc::clone(&parcel)));
        Some(parcel)
    }

    /// Hands out the parcel that should go next.
    pub fn take_next(&mut self) -> Option<Arc<Parcel>> {
        [Class::Urgent, Class::Kept, Class::PassThrough]
            .into_iter()
            .find_map(|class| self.take(class))
    }

    /// Forgets parcels that were handed out, and gives those that it had not forgotten yet.
    pub(super) fn settle(&mut self, parcels: &[Arc<Parcel>]) -> Vec<Arc<Parcel>> {
        let settled: foldhash::HashSet<*const Parcel> = parcels.iter().map(Arc::as_ptr).collect();
        let found: Vec<_> = self
            .taken
            .extract_if(.., |(_, parcel)| settled.contains(&Arc::as_ptr(parcel)))
            .map(|(_, parcel)| parcel)
            .collect();
        found.iter().for_each(|parcel| self.count_out(parcel));
        found
    }

    /// Puts parcels that were handed out back at the front of their queues.
    pub fn give_back(&mut self, parcels: Vec<Arc<Parcel>>, now: u64) {
        for parcel in parcels.into_iter().rev() {
            let Some(index) = self
                .taken
                .iter()
                .rposition(|(_, taken)| Arc::ptr_eq(taken, &parcel))
            else {
                continue;
            };
            let (ticket, _) = self.taken.remove(index);
            self.count_out(&parcel);
            let parcel = Arc::unwrap_or_clone(parcel);
            self.count_in(&parcel);
            self.queues[parcel.label.class as usize].push_front(Waiting {
                ticket,
                since: now,
                parcel,
            });
        }
    }

    /// The parcels that were handed out and are not settled.
    pub fn taken(&self) -> Vec<Arc<Parcel>> {
        self.taken
            .iter()
            .map(|(_, parcel)| Arc::clone(parcel))
            .collect()
    }

    /// Lets `change` shrink the waiting parcels of a class, oldest first, until it says to stop.
    /// A parcel that it leaves with no span is removed.
    pub(super) fn shrink(&mut self, class: Class, mut change: impl FnMut(&mut Parcel) -> bool) {
        let mut queue = std::mem::take(&mut self.queues[class as usize]);
        let mut go_on = true;
        queue.retain_mut(|Waiting { parcel, .. }| {
            if !go_on {
                return true;
            }
            self.count_out(parcel);
            self.queued_bytes -= parcel.footprint();
            go_on = change(parcel);
            let stays = parcel.label.spans > 0;
            if stays {
                self.count_in(parcel);
            }
            stays
        });
        self.queues[class as usize] = queue;
    }

    /// The ticket of the newest parcel.
    pub fn last_ticket(&self) -> u64 {
        self.last_ticket
    }

    /// Whether every parcel up to `ticket` is settled.
    pub fn is_settled_up_to(&self, ticket: u64) -> bool {
        let fronts = self
            .queues
            .iter()
            .filter_map(|queue| Some(queue.front()?.ticket));
        fronts
            .chain(self.taken.iter().map(|(ticket, _)| *ticket))
            .all(|unsettled| unsettled > ticket)
    }

    /// When the parcel that has waited longest to be handed out was queued.
    pub fn waiting_since(&self) -> Option<u64> {
        self.queues
            .iter()
            .filter_map(|queue| Some(queue.front()?.since))
            .min()
    }

    /// The bytes of all unsettled parcels.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes of the parcels not yet handed out.
    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The spans of all unsettled parcels.
    pub fn spans(&self) -> u64 {
        self.spans
    }
}
