//! One attempt at delivering a batch, in pieces that the receiver will take.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::quiet::Quiet;
use runtail_core::content::shorten_span;
use runtail_core::otlp::{Batch, SpanView};

/// The size of a request, until a receiver refuses it.
const BATCH_LEN: usize = 1 << 20;
/// The specification's limit on a request. Nothing larger is sent.
const MAX_REQUEST_LEN: usize = 64 << 20;
/// How long a receiver's refusal keeps requests small. Its limit may since have been raised.
const LIMIT_MEMORY: Duration = Duration::from_mins(10);
/// When a refusal may have another cause, size is not blamed for a batch smaller than this,
const PLAUSIBLE_BATCH_LIMIT: usize = 4 << 10;
/// nor for a span smaller than this, because shortening cannot be undone.
const PLAUSIBLE_SPAN_LIMIT: usize = 64 << 10;
/// Some servers hang up on a large request before their refusal can be read.
const HANG_UPS_THAT_SUGGEST_SIZE: u32 = 3;
/// How many times a batch waits out a receiver's internal error before its data is blamed.
const FAULTS_TO_WAIT_OUT: u32 = 10;
/// Enough to find one bad trace in a full batch. After more in a row, the receiver takes nothing.
const REFUSALS_TO_SEARCH: u32 = 16;

/// Sends single requests to one destination.
pub(super) trait Transport: Send {
    fn send(&mut self, batch: &Arc<Batch>) -> Outcome;

    /// Where it sends, without credentials.
    fn describe(&self) -> String;

    fn flush(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn shutdown(&mut self) -> Result<(), String> {
        self.flush()
    }
}

/// What became of one request.
#[derive(Debug)]
pub(super) enum Outcome {
    /// Taken, but for `rejected` spans.
    Accepted {
        rejected: usize,
        message: String,
    },
    Failed(Failure, String),
}

impl Outcome {
    pub(super) const ACCEPTED: Self = Self::Accepted {
        rejected: 0,
        message: String::new(),
    };
}

/// What a failed request calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// Time or an operator will mend it, no sooner than the delay if there is one.
    Wait(Option<Duration>),
    /// The request is given up whole.
    Refused,
    /// The receiver will never take some of this data.
    Invalid,
    /// An error inside the receiver, which either passes or comes from some of this data.
    Fault,
    TooLarge,
    /// A code that means "too large" and other things too.
    PerhapsTooLarge {
        else_wait: bool,
    },
    /// The connection ended with no answer.
    HungUp,
    /// The spans cannot go in one request, or one of them cannot be converted. Nothing was sent.
    Unsendable,
}

/// What became of a batch, in spans.
#[derive(Debug, Default)]
pub(crate) struct Delivery {
    pub delivered: usize,
    /// How many of those delivered were cut to fit.
    pub shortened: usize,
    /// Dropped for good.
    pub rejected: usize,
    /// The reason for the last rejection, or a receiver's warning when nothing was rejected.
    pub rejection: Option<String>,
    pub setback: Option<Setback>,
}

/// Spans to send again later.
#[derive(Debug)]
pub(crate) struct Setback {
    pub undelivered: Batch,
    pub cause: String,
    pub retry_after: Option<Duration>,
}

/// An open destination. Its methods block, so call them outside any async runtime.
pub(crate) struct Courier {
    transport: Box<dyn Transport>,
    /// A batch size that suits the receiver, and when that was learnt.
    learnt_limit: Option<(usize, Instant)>,
    hang_ups: u32,
    /// How many internal errors the batch in hand has met.
    faults: u32,
    /// When such errors last proved to come from one trace, and not from an outage.
    data_blamed: Option<Instant>,
}

/// Part of a batch, waiting its turn.
struct Piece {
    batch: Arc<Batch>,
    /// The span as it was, if `batch` holds it shortened.
    uncut: Option<Arc<Batch>>,
}

impl Piece {
    fn new(batch: Batch) -> Self {
        Self {
            batch: Arc::new(batch),
            uncut: None,
        }
    }

    /// Its two halves, the first last.
    fn halves(&self) -> Option<Vec<Self>> {
        let (first, second) = self.batch.split()?;
        Some(vec![Self::new(second), Self::new(first)])
    }

    /// Two pieces that have half of its traces each.
    fn halves_by_trace(&self) -> Option<Vec<Self>> {
        let trace_of = |span: &[u8]| Some(SpanView::parse(span).ok()?.trace_id.to_bytes());
        let traces: BTreeSet<_> = self.batch.spans().map(|(_, span)| trace_of(span)).collect();
        let middle = traces
            .iter()
            .nth(traces.len() / 2)
            .filter(|_| traces.len() > 1)?;
        let mut halves = [Batch::default(), Batch::default()];
        for (origin, span) in self.batch.spans() {
            halves[usize::from(trace_of(span) < *middle)].push(origin, span);
        }
        Some(halves.map(Self::new).into())
    }

    /// Its one span at half the size, always cut from the original so that true sizes are recorded.
    fn shortened(&self) -> Option<Vec<Self>> {
        let uncut = self.uncut.as_ref().unwrap_or(&self.batch);
        let (origin, span) = uncut.spans().next()?;
        let refused_len = self.batch.spans().next()?.1.len();
        let short = shorten_span(span, refused_len.min(MAX_REQUEST_LEN) / 2)?;
        let mut batch = Batch::default();
        batch.push(origin, &short);
        (short.len() < refused_len).then(|| {
            vec![Self {
                batch: Arc::new(batch),
                uncut: Some(Arc::clone(uncut)),
            }]
        })
    }

    fn smaller(&self) -> Option<Vec<Self>> {
        self.halves().or_else(|| self.shortened())
    }
}

impl Courier {
    pub(super) fn new(transport: impl Transport + 'static) -> Self {
        Self {
            transport: Box::new(transport),
            learnt_limit: None,
            hang_ups: 0,
            faults: 0,
            data_blamed: None,
        }
    }

    /// Makes one attempt. What is refused as too large is split, and a lone span is shortened.
    /// What is refused for its data is split by trace, so that one bad run takes no other with it.
    pub(crate) fn deliver(&mut self, batch: Batch) -> Delivery {
        let _quiet = Quiet::enter();
        let mut delivery = Delivery::default();
        let mut limit = self.batch_limit();
        let mut refusals_in_a_row = 0;
        let mut pieces = Vec::from_iter((!batch.is_empty()).then(|| Piece::new(batch)));
        while let Some(piece) = pieces.pop() {
            let (len, count) = (piece.batch.request_len(), piece.batch.span_count());
            if len >= 2 * limit
                && let Some(halves) = piece.halves()
            {
                pieces.extend(halves);
                continue;
            }
            let (failure, cause) = match self.send(&piece.batch) {
                Outcome::Failed(failure, cause) => (failure, cause),
                Outcome::Accepted { rejected, message } => {
                    delivery.count_accepted(&piece, rejected, message);
                    refusals_in_a_row = 0;
                    // Only a smaller request's success shows that size was the trouble.
                    if limit < self.batch_limit() {
                        self.learnt_limit = Some((limit, Instant::now()));
                    }
                    continue;
                }
            };
            if self.blames_size(failure, len, count)
                && let Some(smaller) = piece.smaller()
            {
                limit = limit.min(len / 2);
                pieces.extend(smaller);
                continue;
            }
            let retry_after = match failure {
                Failure::Wait(delay) => delay,
                Failure::HungUp | Failure::PerhapsTooLarge { else_wait: true } => None,
                Failure::Unsendable if count > 1 => {
                    pieces.extend(piece.halves().unwrap_or_default());
                    continue;
                }
                Failure::Fault if self.waits_out_fault() => None,
                Failure::Invalid | Failure::Fault
                    if refusals_in_a_row < REFUSALS_TO_SEARCH
                        && let Some(halves) = piece.halves_by_trace() =>
                {
                    refusals_in_a_row += 1;
                    pieces.extend(halves);
                    continue;
                }
                _ => {
                    delivery.rejected += count;
                    delivery.rejection = Some(cause);
                    continue;
                }
            };
            delivery.setback = Some(Setback {
                undelivered: rejoin(piece, pieces),
                cause,
                retry_after,
            });
            break;
        }
        if delivery.setback.is_none() {
            if self.faults > 0 && delivery.rejected > 0 {
                self.data_blamed = (delivery.delivered > 0).then(Instant::now);
            }
            self.faults = 0;
        }
        delivery
    }

    /// While bad traces are known to cause them, a long wait for each would starve the good ones.
    fn waits_out_fault(&mut self) -> bool {
        self.faults = self.faults.saturating_add(1);
        match self.data_blamed {
            Some(since) if since.elapsed() < LIMIT_MEMORY => self.faults == 1,
            _ => self.faults <= FAULTS_TO_WAIT_OUT,
        }
    }

    fn send(&mut self, batch: &Arc<Batch>) -> Outcome {
        if batch.request_len() > MAX_REQUEST_LEN {
            return Outcome::Failed(Failure::TooLarge, "a request is over 64 MiB".into());
        }
        let outcome = self.transport.send(batch);
        self.hang_ups = match outcome {
            Outcome::Failed(Failure::HungUp, _) => self.hang_ups.saturating_add(1),
            _ => 0,
        };
        outcome
    }

    fn blames_size(&self, failure: Failure, len: usize, span_count: usize) -> bool {
        match failure {
            Failure::TooLarge => true,
            Failure::PerhapsTooLarge { .. } if span_count > 1 => len > PLAUSIBLE_BATCH_LIMIT,
            Failure::PerhapsTooLarge { .. } => len > PLAUSIBLE_SPAN_LIMIT,
            Failure::HungUp => {
                let plausible = if span_count > 1 {
                    PLAUSIBLE_SPAN_LIMIT
                } else {
                    BATCH_LEN
                };
                self.hang_ups >= HANG_UPS_THAT_SUGGEST_SIZE && len > plausible
            }
            Failure::Wait(_)
            | Failure::Refused
            | Failure::Invalid
            | Failure::Fault
            | Failure::Unsendable => false,
        }
    }

    /// How many bytes to put in a batch.
    pub(crate) fn batch_limit(&self) -> usize {
        match self.learnt_limit {
            Some((limit, since)) if since.elapsed() < LIMIT_MEMORY => limit,
            _ => BATCH_LEN,
        }
    }

    /// Where it sends, without credentials.
    pub(crate) fn describe(&self) -> String {
        self.transport.describe()
    }

    /// Flushes a wrapped exporter, or syncs a file.
    pub(crate) fn flush(&mut self) -> Result<(), String> {
        self.transport.flush()
    }

    /// Shuts a wrapped exporter down, or syncs a file.
    pub(crate) fn shutdown(&mut self) -> Result<(), String> {
        self.transport.shutdown()
    }
}

impl Delivery {
    fn count_accepted(&mut self, piece: &Piece, rejected: usize, message: String) {
        let rejected = rejected.min(piece.batch.span_count());
        let delivered = piece.batch.span_count() - rejected;
        self.delivered += delivered;
        if piece.uncut.is_some() {
            self.shortened += delivered;
        }
        if !message.is_empty() && (rejected > 0 || self.rejected == 0) {
            self.rejection = Some(message);
        } else if rejected > 0 {
            self.rejection = Some("the receiver gave no reason".into());
        }
        self.rejected += rejected;
    }
}

/// The spans of `first` and of the stack of pieces behind it, uncut and in their order.
fn rejoin(first: Piece, rest: Vec<Piece>) -> Batch {
    let whole = |piece: Piece| piece.uncut.unwrap_or(piece.batch);
    let mut joined = Arc::unwrap_or_clone(whole(first));
    for batch in rest.into_iter().rev().map(whole) {
        for (origin, span) in batch.spans() {
            joined.push(origin, span);
        }
    }
    joined
}
