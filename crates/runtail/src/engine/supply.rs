//! The exporter's next parcel, from memory or from the outbox, and the settling of those it delivers.

use std::sync::Arc;

use runtail_core::parcel::{Class, Parcel};

use super::Engine;
use crate::journal::Claim;

/// One request holds the parcels of at most this many outbox files, each of which stays open.
const MAX_CLAIMS: usize = 32;

/// What can be let go of once a parcel is delivered.
pub(super) enum Debt {
    Queued(Arc<Parcel>),
    /// The outbox file whose last parcel it is.
    File(Claim),
    Nothing,
}

#[derive(Default)]
pub(super) struct Supply {
    /// The rest of the outbox file at hand, last first.
    claimed: Vec<(Parcel, Debt)>,
    /// Parcels and files whose last spans are in the request at hand.
    packed: Vec<Arc<Parcel>>,
    emptied: Vec<Claim>,
}

impl Supply {
    /// Failed and flagged runs first, and then whatever has waited longest.
    pub(super) fn next(&mut self, engine: &Engine) -> Option<(Arc<Parcel>, Debt)> {
        if !engine.delivers || self.emptied.len() >= MAX_CLAIMS {
            return None;
        }
        let from_memory = |class| {
            // After a stop, what is queued belongs to the shutdown.
            let queued = Some(engine.sampler.lock())
                .filter(|_| !engine.is_stopped())?
                .outgoing
                .take(class)?;
            let whole = engine
                .journal
                .get()
                .and_then(|journal| journal.read_back(&queued));
            Some((
                whole.map_or_else(|| Arc::clone(&queued), Arc::new),
                Debt::Queued(queued),
            ))
        };
        from_memory(Class::Urgent)
            .or_else(|| self.next_from_outbox(engine))
            .or_else(|| from_memory(Class::Kept))
            .or_else(|| from_memory(Class::PassThrough))
    }

    fn next_from_outbox(&mut self, engine: &Engine) -> Option<(Arc<Parcel>, Debt)> {
        while self.claimed.is_empty() && self.emptied.len() < MAX_CLAIMS {
            let (claim, parcels) = engine.journal.get()?.claim_waiting()?;
            self.claimed.extend(
                parcels
                    .into_iter()
                    .rev()
                    .map(|parcel| (parcel, Debt::Nothing)),
            );
            match self.claimed.first_mut() {
                Some((_, debt)) => *debt = Debt::File(claim),
                None => self.emptied.push(claim),
            }
        }
        self.claimed
            .pop()
            .map(|(parcel, debt)| (Arc::new(parcel), debt))
    }

    /// A parcel's last spans are in the request at hand.
    pub(super) fn note_packed(&mut self, debt: Debt) {
        match debt {
            Debt::Queued(parcel) => self.packed.push(parcel),
            Debt::File(claim) => self.emptied.push(claim),
            Debt::Nothing => {}
        }
    }

    /// The request at hand was taken. Says whether it emptied outbox files, so that more may wait.
    pub(super) fn settle(&mut self, engine: &Engine) -> bool {
        engine.sampler.lock().handle_settled(&self.packed);
        self.packed.clear();
        let emptied = std::mem::take(&mut self.emptied);
        engine
            .journal
            .get()
            .inspect(|journal| emptied.iter().for_each(|claim| journal.settle(claim)));
        !emptied.is_empty()
    }
}
