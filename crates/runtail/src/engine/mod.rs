//! The sampler behind a lock, and the threads that serve it: one keeps time, one exports, one writes
//! the journal and one looks after it.
//!
//! A recording thread holds the lock only to copy a span in, and never waits on the others.

mod drain;
mod exit;
mod exporting;
mod flagging;
mod journaling;
mod notices;
mod observing;
mod receipt;
mod receiving;
mod stats;
mod supply;
mod timekeeping;
mod upkeep;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::thread::{self, Thread};
use std::time::{Instant, SystemTime};
use std::{fmt, io};

use opentelemetry::Context;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use parking_lot::{Condvar, Mutex};
use runtail_core::intake::{Arrival, Intake};
use runtail_core::otlp::unix_nanos;
use runtail_core::policy::CustomRule;
use runtail_core::sampler::{Finished, Sampler, Source};
use runtail_core::settings::Settings;

pub(crate) use drain::Patience;
pub(crate) use notices::Notice;
pub use receipt::FlagReceipt;
pub use stats::Stats;

use crate::export::Courier;
use crate::journal::Journal;
use crate::metrics::{self, Metrics};
use crate::store::StoreWriter;
use crate::{Alarms, ExportError, Undelivered};

/// Is told of each run that is over.
pub(crate) type Observer = Box<dyn Fn(&Finished) + Send + Sync>;

/// With this many finished runs waiting, the timekeeper is woken for them.
const FINISHED_TO_WAKE: usize = 64;
/// With this many, it is stuck or behind, and the recording thread reports one itself.
const FINISHED_TO_HELP: usize = 1024;
/// The exporter and the journal's writer are woken early once this many bytes wait.
const BYTES_TO_WAKE: usize = 512 << 10;

pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) intake: Intake,
    pub(crate) courier: Courier,
    pub(crate) store: Option<StoreWriter>,
    /// Why nothing may be sent, if parcels are only to be left in the journal.
    pub(crate) embargo: Option<String>,
    pub(crate) source: Source,
    pub(crate) rule: Option<CustomRule>,
    pub(crate) observers: Vec<Observer>,
    pub(crate) meter_provider: Option<SdkMeterProvider>,
    pub(crate) alarms: Option<Alarms>,
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) intake: Intake,
    pub(crate) notices: notices::Notices,
    /// How many processors have not been shut down.
    pub(crate) processors: AtomicUsize,
    pub(crate) metrics: Option<Metrics>,
    alarms: Option<Alarms>,
    /// How many times the timekeeper has reported runs and health.
    rounds: AtomicU64,
    sampler: Mutex<Sampler>,
    observers: Vec<Observer>,
    /// Held while runs are reported, so that a flush can wait for those in hand.
    reporting: Mutex<()>,
    delivery: Mutex<exporting::Status>,
    delivery_changed: Condvar,
    destination: String,
    delivers: bool,
    /// Whether senders are told that their spans are safe, so that none may be given up.
    acknowledges: bool,
    journal: OnceLock<Journal>,
    journal_opened: Once,
    journal_warning: Once,
    upkeep: Mutex<upkeep::Upkeep>,
    waiting_flags: Mutex<VecDeque<flagging::WaitingFlag>>,
    /// Whether a dead process may have left runs that are not in the outbox yet.
    recovering: AtomicBool,
    /// Set when shutdown begins, after which no span is taken.
    closed: AtomicBool,
    /// Set when the threads are to end.
    stopped: AtomicBool,
    outcome: OnceLock<Result<(), Undelivered>>,
    timekeeper: Worker,
    exporter: Worker,
    writer: Worker,
    keeper: Worker,
    /// Runs only while the journal cannot be opened.
    opener: Worker,
    /// A start on the wall clock, moved on by the monotonic one so that no jump cuts runs off.
    epoch: (u64, Instant),
}

/// One of the engine's threads.
#[derive(Default)]
struct Worker(OnceLock<Thread>);

impl Worker {
    fn start(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = thread::Builder::new().name(name.into()).spawn(|| {
            let _no_spans = Context::enter_telemetry_suppressed_scope();
            work();
        });
        let thread = thread?;
        self.0.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    #[inline]
    fn wake(&self) {
        self.0.get().inspect(|thread| thread.unpark());
    }
}

impl Engine {
    pub(crate) fn start(parts: Parts) -> Result<Arc<Self>, ExportError> {
        let Parts {
            settings,
            intake,
            courier,
            mut store,
            embargo,
            source,
            rule,
            mut observers,
            meter_provider,
            alarms,
        } = parts;
        if settings.log_runs {
            observers.push(Box::new(metrics::log_run));
        }
        let sweeping = store.iter_mut().try_for_each(StoreWriter::keep_sweeping);
        sweeping.map_err(ExportError::Thread)?;
        let now = unix_nanos(SystemTime::now());
        let engine = Arc::new_cyclic(|engine| Self {
            metrics: meter_provider
                .map(|provider| Metrics::new(provider, &intake.reader.mapping, engine.clone())),
            alarms,
            rounds: AtomicU64::new(0),
            sampler: Mutex::new(Sampler::new(
                &settings,
                intake.reader.mapping.clone(),
                rule,
                source,
                now,
            )),
            settings,
            intake,
            notices: notices::Notices::default(),
            processors: AtomicUsize::new(0),
            observers,
            reporting: Mutex::new(()),
            delivers: embargo.is_none(),
            acknowledges: source != Source::Processor,
            delivery: Mutex::new(exporting::Status {
                problem: embargo,
                ..Default::default()
            }),
            journal: OnceLock::new(),
            journal_opened: Once::new(),
            journal_warning: Once::new(),
            upkeep: Mutex::default(),
            waiting_flags: Mutex::default(),
            recovering: AtomicBool::new(false),
            delivery_changed: Condvar::new(),
            destination: courier.describe(),
            closed: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            outcome: OnceLock::new(),
            timekeeper: Worker::default(),
            exporter: Worker::default(),
            writer: Worker::default(),
            keeper: Worker::default(),
            opener: Worker::default(),
            epoch: (now, Instant::now()),
        });
        if let Some(alarms) = &engine.alarms {
            engine.sampler.lock().watch_for(alarms.thresholds);
        }
        let (for_time, for_export) = (Arc::clone(&engine), Arc::clone(&engine));
        let started = engine
            .timekeeper
            .start("runtail", move || for_time.keep_time());
        let started = started.and_then(|()| {
            engine.exporter.start("runtail-export", move || {
                exporting::run(&for_export, courier, store)
            })
        });
        started
            .inspect_err(|_| engine.stop())
            .map_err(ExportError::Thread)?;
        exit::watch(&engine);
        Ok(engine)
    }

    fn now(&self) -> u64 {
        self.epoch.0 + self.epoch.1.elapsed().as_nanos() as u64
    }

    fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        [
            &self.timekeeper,
            &self.exporter,
            &self.writer,
            &self.keeper,
            &self.opener,
        ]
        .into_iter()
        .for_each(Worker::wake);
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    /// Gives the sampler something new, unless shutdown has begun, and wakes whoever has work as a result.
    #[inline]
    pub(crate) fn with_sampler<T>(&self, feed: impl FnOnce(&mut Sampler) -> T) -> Option<T> {
        let mut sampler = self.sampler.lock();
        if self.closed.load(Ordering::Relaxed) {
            return None;
        }
        let result = feed(&mut sampler);
        let finished = sampler.finished_runs();
        let unwatched = self.observers.is_empty() && self.metrics.is_none();
        let run = (unwatched || finished >= FINISHED_TO_HELP)
            .then(|| sampler.poll_finished())
            .flatten();
        let (queued, backlog) = (sampler.outgoing.queued_bytes(), sampler.journal_backlog());
        let raised = self
            .alarms
            .as_ref()
            .map(|alarms| (alarms, sampler.poll_alarms()));
        drop(sampler);
        if let Some((alarms, raised)) = raised {
            raised.iter().for_each(|alarm| alarms.sound(alarm));
        }
        let bytes_to_wake = BYTES_TO_WAKE.min(self.settings.limits.memory as usize / 16);
        if backlog >= bytes_to_wake {
            self.writer.wake();
        }
        if queued >= bytes_to_wake {
            self.exporter.wake();
            if queued >= self.bytes_to_shelve() {
                self.keeper.wake();
            }
        }
        if finished >= FINISHED_TO_WAKE {
            self.timekeeper.wake();
        }
        run.inspect(|run| self.report(run));
        Some(result)
    }

    /// Gives the sampler a finished span.
    #[inline]
    pub(crate) fn end_span(&self, span: &mut Arrival<'_>) {
        if span.content_removed {
            self.notices.raise(Notice::ContentRemoved);
        }
        while let Some(Err(new_messages)) = self.with_sampler(|sampler| sampler.handle_end(span)) {
            self.intake.clean_messages(span, new_messages);
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtail")
            .field("destination", &self.destination)
            .finish_non_exhaustive()
    }
}
