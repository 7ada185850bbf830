//! The resources and scopes of a spool's spans, by number.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use runtail_core::otlp::{Origin, wire};

use super::scratch::Scratch;

/// Most input has a few origins, but short-lived processes can each have their own.
const IN_MEMORY: usize = 8 << 20;

/// Numbers start at 1. The first origins stay in memory, and the rest are set aside.
#[derive(Default)]
pub(super) struct Origins {
    first: Vec<Arc<Origin>>,
    first_len: usize,
    numbers: HashMap<Arc<Origin>, u32>,
    rest: Vec<Range<u64>>,
    scratch: Scratch,
    latest: Option<(Arc<Origin>, u32)>,
}

impl Origins {
    pub(super) fn number(&mut self, origin: &Arc<Origin>) -> io::Result<u32> {
        // Neighbours mostly share their origin, which is long to hash.
        if let Some((_, number)) = self.latest.as_ref().filter(|(known, _)| known == origin) {
            return Ok(*number);
        }
        let number = match self.numbers.get(origin) {
            Some(&number) => number,
            None => self.add(origin)?,
        };
        self.latest = Some((Arc::clone(origin), number));
        Ok(number)
    }

    pub(super) fn get(&self, number: u32) -> io::Result<Arc<Origin>> {
        let index = number as usize - 1;
        if let Some(origin) = self.first.get(index) {
            return Ok(Arc::clone(origin));
        }
        let mut record = Vec::new();
        (self.scratch).read(&self.rest[index - self.first.len()], &mut record)?;
        let part = |number| wire::bytes(&record, number);
        Ok(Arc::new(Origin {
            resource: part(1).into(),
            resource_schema_url: wire::text(part(2)).into(),
            scope: part(3).into(),
            scope_schema_url: wire::text(part(4)).into(),
        }))
    }

    fn add(&mut self, origin: &Arc<Origin>) -> io::Result<u32> {
        let number = (self.first.len() + self.rest.len() + 1) as u32;
        let parts = [
            &origin.resource[..],
            origin.resource_schema_url.as_bytes(),
            &origin.scope,
            origin.scope_schema_url.as_bytes(),
        ];
        if self.first_len < IN_MEMORY {
            self.first_len += size_of::<Origin>() + parts.map(<[u8]>::len).iter().sum::<usize>();
            self.first.push(Arc::clone(origin));
            self.numbers.insert(Arc::clone(origin), number);
        } else {
            self.rest.push(self.scratch.push(|record| {
                (1..)
                    .zip(parts)
                    .for_each(|(nth, part)| wire::put_bytes(record, nth, part));
            })?);
        }
        Ok(number)
    }
}
