//! The door from the OpenTelemetry SDK to the engine.

pub(crate) mod encode;
pub(crate) mod handoff;
mod head_sampler;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use opentelemetry::trace::{Span as _, TraceContextExt};
use opentelemetry::{Context, InstrumentationScope, SpanId};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use parking_lot::RwLock;
use runtail_core::otlp::{Origin, SpanView, unix_nanos};
use runtail_core::sampler::{Opening, Started};
use runtail_core::summary::SpanHead;

pub(crate) use encode::{head_of, trace_state, with_encoded};
pub use head_sampler::HeadSampler;

use crate::engine::{Engine, Patience};
use crate::export::is_exporting;
use crate::{Undelivered, journal};

/// A program that invents scopes without end has only this many remembered.
const MAX_SCOPES: usize = 1024;

/// runtail's span processor, from [`Handle::processor`](crate::Handle::processor).
///
/// It takes the place of a batch processor. Beside one, nothing would be sampled out and kept runs
/// would be sent twice.
pub struct Processor {
    engine: Arc<Engine>,
    /// The provider's resource, with the scope of recorded spans.
    own_origin: Arc<Origin>,
    origins: RwLock<HashMap<InstrumentationScope, Arc<Origin>>>,
    shut_down: AtomicBool,
}

impl Processor {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        engine.processors.fetch_add(1, Ordering::Relaxed);
        Self {
            engine,
            own_origin: Arc::default(),
            origins: RwLock::default(),
            shut_down: AtomicBool::new(false),
        }
    }

    fn origin(&self, scope: &InstrumentationScope) -> Arc<Origin> {
        if let Some(origin) = self.origins.read().get(scope) {
            return Arc::clone(origin);
        }
        let origin = Arc::new(encode::with_scope(&self.own_origin, scope));
        let mut origins = self.origins.write();
        if origins.len() < MAX_SCOPES {
            origins.insert(scope.clone(), Arc::clone(&origin));
        }
        origin
    }

    /// Says whether this was the last processor, the first time that it is called.
    fn retire(&self) -> bool {
        !self.shut_down.swap(true, Ordering::Relaxed)
            && self.engine.processors.fetch_sub(1, Ordering::AcqRel) == 1
    }
}

/// The scope of the spans that runtail records or makes.
pub(crate) fn own_scope(engine: &Engine) -> InstrumentationScope {
    let scope = InstrumentationScope::builder("runtail").with_version(env!("CARGO_PKG_VERSION"));
    match engine.intake.reader.mapping.schema_url() {
        Some(url) => scope.with_schema_url(url.to_owned()).build(),
        None => scope.build(),
    }
}

impl SpanProcessor for Processor {
    fn on_start(&self, span: &mut Span, parent_context: &Context) {
        if is_exporting() {
            return;
        }
        let (context, parent) = (span.span_context(), parent_context.span());
        let parent = Some(parent.span_context()).filter(|parent| parent.is_valid());
        let mut head = SpanHead {
            trace_id: context.trace_id(),
            span_id: context.span_id(),
            parent_id: parent.map_or(SpanId::INVALID, |parent| parent.span_id()),
            start: 0,
            end: 0,
            flags: encode::flags(context, parent.is_some_and(|parent| parent.is_remote())),
            serves: false,
        };
        let trace_state = trace_state(context);
        let start = |head, origin: &Arc<Origin>, opening: Opening<'_>| {
            let taken = self.engine.with_sampler(|sampler| {
                sampler.handle_start(&Started {
                    head,
                    trace_state: &trace_state,
                    origin,
                    opening,
                })
            });
            if taken.is_none() {
                self.engine.note_refused_span();
            }
        };
        if let Some(recorded) = handoff::take_start(&self.engine) {
            head.start = recorded.time;
            start(
                head,
                &self.own_origin,
                Opening::Recorded(recorded.role, &recorded.subject),
            );
        } else if let Some(so_far) = head.is_local_root().then(|| span.exported_data()).flatten() {
            // The copy is too dear for every span, but a root is what a crashed run most needs.
            let origin = self.origin(&so_far.instrumentation_scope);
            with_encoded(&so_far, &trace_state, |bytes| {
                let Ok(view) = SpanView::parse(bytes) else {
                    return;
                };
                head.start = view.start;
                self.engine.intake.take(&view, &origin, |root| {
                    start(head, &origin, Opening::Seen(root))
                });
            });
        } else {
            head.start = unix_nanos(SystemTime::now());
            start(head, &self.own_origin, Opening::Unknown);
        }
    }

    fn on_end(&self, span: SpanData) {
        if is_exporting() {
            return;
        }
        let Some(span) = handoff::offer_end(&self.engine, span, &self.own_origin) else {
            return;
        };
        let origin = self.origin(&span.instrumentation_scope);
        with_encoded(&span, &trace_state(&span.span_context), |bytes| {
            if let Ok(view) = SpanView::parse(bytes) {
                self.engine
                    .intake
                    .take(&view, &origin, |span| self.engine.end_span(span));
            }
        });
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.engine
            .flush(Patience::WhileProgressing)
            .map_err(sdk_error)
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        let patience = Patience::AtMost(timeout);
        if self.retire() {
            self.engine.shutdown(patience)
        } else {
            self.engine.flush(patience)
        }
        .map_err(sdk_error)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.own_origin = Arc::new(encode::with_scope(
            &encode::resource(resource),
            &own_scope(&self.engine),
        ));
        self.origins.get_mut().clear();
        self.engine
            .with_sampler(|sampler| sampler.own_origin = Arc::clone(&self.own_origin));
        self.engine.open_journal(journal::identity(resource));
    }
}

fn sdk_error(undelivered: Undelivered) -> OTelSdkError {
    OTelSdkError::InternalFailure(undelivered.to_string())
}

impl Drop for Processor {
    fn drop(&mut self) {
        // One that was never given to a provider must not keep the others from shutting down.
        self.retire();
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.engine.fmt(f)
    }
}
