//! The door from OTLP requests to the engine, for `runtail relay`. It is not part of the stable API.

mod origins;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::TraceId;
use opentelemetry_sdk::Resource;
use parking_lot::{Mutex, RwLock};
use runtail_core::intake::Intake;
use runtail_core::otlp::{self, Malformed, SpanView};
use runtail_core::sampler::Source;
use runtail_core::settings::{InvalidSetting, Settings};

use self::origins::Origins;
use crate::engine::{Engine, Patience};
use crate::journal::{self, Service};
use crate::processor::{encode, own_scope};
use crate::{Builder, Flag, Flagged, SetupError, Stats, Undelivered, log};

/// Why a request was not taken.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Refusal {
    /// It is not valid OTLP. None of it was taken.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// It would take up too much room. None of it was taken.
    #[error("its resources and scopes come to over 256 MiB, counted once for each span")]
    TooLarge,
    /// It is to be sent again later. Any part that was taken will not count twice.
    #[error("{0}")]
    Busy(&'static str),
}

impl Refusal {
    pub(crate) const FULL: Self = Self::Busy(
        "the relay's journal is full or cannot be written, or its destination is behind",
    );
}

/// What became of a request that was taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Taken {
    /// How many of its spans had no trace id or no span id, and were left out.
    pub without_ids: u64,
}

/// The engine, fed with encoded requests. Its methods wait for the disk.
pub struct Receiver {
    engine: Arc<Engine>,
    /// Replaced by a reload, which the engine's own cannot be.
    intake: RwLock<Arc<Intake>>,
    origins: Mutex<Origins>,
    service: Service,
    root: PathBuf,
    _only_relay: File,
}

impl Receiver {
    /// Starts the engine on the journal of the service that `resource` names. A run is judged once it
    /// looks over and nothing has come for `grace`.
    pub fn start(
        builder: Builder,
        resource: &Resource,
        grace: Duration,
    ) -> Result<Self, SetupError> {
        let mut parts = builder.configure(fix_redaction_key).into_parts()?;
        parts.source = Source::Receiver { grace };
        let settings = &parts.settings;
        let root = settings
            .journal
            .dir
            .clone()
            .filter(|_| settings.journal.enabled);
        let root = root.ok_or_else(|| {
            let problem =
                "the relay needs a journal: set RUNTAIL_DIR, and leave journal.enabled on";
            SetupError::Journal(problem.into())
        })?;
        let service = Service::new(
            journal::identity(resource),
            parts.courier.describe(),
            settings,
        );
        let problem = |error: io::Error| {
            let cause = match error.kind() {
                ErrorKind::WouldBlock => {
                    "another relay is using this journal; give each its own RUNTAIL_DIR".into()
                }
                _ => format!("cannot open the journal: {error}"),
            };
            SetupError::Journal(format!("{}: {cause}", root.display()))
        };
        let only_relay = service.lock_for_relay(&root).map_err(problem)?;
        let intake = intake_for(settings, &parts.intake)?;
        let engine = Engine::start(parts)?;
        let origin = encode::with_scope(&encode::resource(resource), &own_scope(&engine));
        let verdicts = service.read_verdicts(&root);
        engine.with_sampler(|sampler| {
            sampler.restore_fates(&verdicts);
            sampler.own_origin = Arc::new(origin);
            sampler.set_resuming(true);
        });
        let receiver = Self {
            engine,
            intake: RwLock::new(intake),
            origins: Mutex::default(),
            service: service.clone(),
            root: root.clone(),
            _only_relay: only_relay,
        };
        receiver
            .engine
            .attach_journal(&root, &service)
            .map_err(problem)?;
        Ok(receiver)
    }

    /// Whether a request would be taken now. This one does not wait.
    pub fn readiness(&self) -> Result<(), Refusal> {
        self.engine.readiness()
    }

    /// Takes an encoded `ExportTraceServiceRequest`. On success its spans are in the journal.
    pub fn receive(&self, request: &[u8]) -> Result<Taken, Refusal> {
        otlp::validate(request)?;
        origins::check_size(request)?;
        self.readiness()?;
        let intake = Arc::clone(&self.intake.read());
        let commit = || self.engine.commit().then_some(()).ok_or(Refusal::FULL);
        let (mut taken, mut last) = (Taken::default(), None);
        otlp::read_request(request, |origin, span| {
            let known = last.take().filter(|(own, _)| Arc::ptr_eq(own, origin));
            let share = || (Arc::clone(origin), self.origins.lock().share(origin));
            let (_, origin) = last.insert(known.unwrap_or_else(share));
            match SpanView::parse(span) {
                Ok(span) if self.engine.receive_span(&intake, origin, &span) => commit()?,
                Ok(_) => {}
                Err(_) => taken.without_ids += 1,
            }
            Ok::<_, Refusal>(())
        })?;
        commit().map(|()| taken)
    }

    /// Keeps a run, whether it is open, over, or dropped within `limits.hold`.
    pub fn flag(&self, trace_id: TraceId, flag: Flag) -> Result<Flagged, Refusal> {
        self.readiness()?;
        let intake = Arc::clone(&self.intake.read());
        let found = self.engine.flag(trace_id, flag, &intake.rule).wait();
        self.engine.commit().then_some(found).ok_or(Refusal::FULL)
    }

    /// Takes new settings, or changes nothing. Open runs stay open.
    pub fn reload(&self, mut new: Settings) -> Result<(), SetupError> {
        let old = &self.engine.settings;
        new.content
            .redaction_key
            .clone_from(&old.content.redaction_key);
        new.validate()?;
        let fixed = [
            ("mapping", new.mapping == old.mapping),
            ("log_runs", new.log_runs == old.log_runs),
            ("journal", new.journal == old.journal),
            ("content.store", new.content.store == old.content.store),
            ("limits.memory", new.limits.memory == old.limits.memory),
            ("limits.disk", new.limits.disk == old.limits.disk),
            ("limits.hold", new.limits.hold == old.limits.hold),
        ];
        if let Some((key, _)) = fixed.into_iter().find(|(_, is_same)| !is_same) {
            let (key, problem) = (key.into(), "changing it takes a restart".into());
            return Err(InvalidSetting { key, problem }.into());
        }
        let intake = intake_for(&new, &self.engine.intake)?;
        let mapping = intake.reader.mapping.clone();
        *self.intake.write() = intake;
        self.engine
            .with_sampler(|sampler| sampler.reconfigure(&new, mapping, None));
        Ok(())
    }

    /// The engine's health.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Judges open runs as incomplete, delivers what is waiting, and stops. The next receiver on this
    /// journal lets their later spans follow.
    pub fn shutdown(&self) -> Result<(), Undelivered> {
        let outcome = self.engine.shutdown(Patience::WhileProgressing);
        let verdicts = self.engine.save_fates();
        if let Err(error) = self.service.write_verdicts(&self.root, &verdicts) {
            log::warn(format_args!(
                "cannot store the verdicts, so the rest of each open run will be judged by itself: {error}"
            ));
        }
        outcome
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // The engine logs a failure itself.
        let _ = self.engine.shutdown(Patience::WhileProgressing);
    }
}

/// Creates a span file if need be. One that cannot be written would otherwise pass for an outage.
pub fn check_span_file(path: &Path) -> io::Result<()> {
    match path.metadata() {
        // Opening a pipe waits for its reader, and closing it tells the reader to stop.
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        _ => crate::export::open_private(path).map(drop),
    }
}

/// Otherwise each intake would make up its own, and placeholders would change at a reload.
fn fix_redaction_key(settings: &mut Settings) {
    let mut random = [0; 32];
    if settings.content.redaction_key.is_none() && getrandom::fill(&mut random).is_ok() {
        settings.content.redaction_key = Some(format!("{random:x?}"));
    }
}

fn intake_for(settings: &Settings, first: &Intake) -> Result<Arc<Intake>, SetupError> {
    let intake = Intake::new(settings, first.reader.mapping.clone(), None);
    intake.map(Arc::new).map_err(SetupError::Redaction)
}
