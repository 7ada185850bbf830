//! The demo's time and chance. Both follow from the seed, so that its verdicts do too.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use opentelemetry::{SpanId, TraceId};
use opentelemetry_sdk::trace::IdGenerator;

/// Runs start within this long of each other, and have ended by now: back ends look at recent spans.
const PERIOD: Duration = Duration::from_mins(10);
const LONGEST_RUN: Duration = Duration::from_mins(4);

/// A simulated clock, dice, and the ids of spans. Clones share them.
#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) runs: u32,
    seed: u64,
    salt: u64,
    opening: SystemTime,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    now: SystemTime,
    dice: Rng,
    trace_id: TraceId,
}

impl Stage {
    /// `salt` changes span ids and the first half of each trace id, which no verdict depends on.
    pub(super) fn new(runs: u32, seed: u64, salt: u64) -> Self {
        let opening = SystemTime::now() - PERIOD - LONGEST_RUN;
        let state = State {
            now: opening,
            dice: Rng::with_seed(seed),
            trace_id: TraceId::INVALID,
        };
        Self {
            runs,
            seed,
            salt,
            opening,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Gets ready for one run, which then goes the same way whatever came before. Gives its trace id.
    pub(super) fn set_for(&self, index: u32) -> TraceId {
        let first = Rng::with_seed(self.seed).u64(..);
        let mut dice = Rng::with_seed(first.wrapping_add(index.into())).fork();
        let trace_id = TraceId::from(dice.u128(1..) ^ (u128::from(self.salt) << 64));
        let now = self.opening + PERIOD / self.runs * index;
        *self.state() = State {
            now,
            dice,
            trace_id,
        };
        trace_id
    }

    pub(super) fn now(&self) -> SystemTime {
        self.state().now
    }

    pub(super) fn set_time(&self, time: SystemTime) {
        self.state().now = time;
    }

    /// Lets about this many milliseconds go by, and says how long it was.
    pub(super) fn pass(&self, millis: u64) -> Duration {
        let time = Duration::from_micros(self.number(millis * 700, millis * 1400));
        self.state().now += time;
        time
    }

    /// A number from `low` to `high`.
    pub(super) fn number(&self, low: u64, high: u64) -> u64 {
        self.state().dice.u64(low..=high)
    }

    pub(super) fn chance(&self, percent: u64) -> bool {
        self.number(1, 100) <= percent
    }

    pub(super) fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.number(0, items.len() as u64 - 1) as usize]
    }

    /// An id such as providers give.
    pub(super) fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.number(0, u64::MAX))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl IdGenerator for Stage {
    fn new_trace_id(&self) -> TraceId {
        self.state().trace_id
    }

    fn new_span_id(&self) -> SpanId {
        // Phoenix drops a span whose id it has seen, even in another trace.
        (self.number(1, u64::MAX) ^ self.salt).into()
    }
}
