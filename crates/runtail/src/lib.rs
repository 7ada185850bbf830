//! Record AI agent runs with OpenTelemetry, and keep the ones worth reading.
//!
//! runtail takes the place of your exporting span processor. It holds each trace until it ends, keeps the
//! runs that failed or look unusual and a sample of the rest, and passes other traces through.
//!
//! ```no_run
//! use opentelemetry_sdk::trace::SdkTracerProvider;
//! use runtail::{Failure, Message, Reply, Runtail};
//!
//! # fn complete(_: &[Message]) -> std::io::Result<Reply> { unimplemented!() }
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let runtail = Runtail::from_env()?;
//! let provider = SdkTracerProvider::builder().with_span_processor(runtail.processor()).build();
//!
//! // That is all for an agent that a framework traces. To record a loop of your own:
//! let agent = runtail.agent(&provider, "support");
//! let answer = agent.run_sync(|run| {
//!     let history = [Message::user("Where is my order?")];
//!     let reply = run.chat("openai", "gpt-4o-mini").messages(&history).call_sync(|| complete(&history))?;
//!     Ok::<_, Failure>(reply.text().into_owned())
//! })?;
//! # Ok(()) }
//! ```

mod alarms;
mod builder;
mod config;
mod engine;
mod error;
mod export;
mod handle;
mod journal;
mod log;
mod metrics;
mod processor;
#[doc(hidden)]
pub mod receiver;
mod record;
#[doc(hidden)]
pub mod store;
mod visit;

pub use alarms::Alarms;
pub use builder::Builder;
pub use config::load_settings;
pub use engine::{FlagReceipt, Stats};
pub use error::{SetupError, Undelivered};
#[doc(hidden)]
pub use export::MetricsEndpoint;
pub use export::{Destination, ExportError, Otlp, Protocol, SpanFile};
pub use handle::{Handle, Runtail};
pub use opentelemetry::TraceId;
pub use processor::{HeadSampler, Processor};
pub use record::{
    Agent, Chat, ChatGuard, Failure, Json, Run, RunGuard, Tool, ToolGuard, ToolOutput, Toolset,
    UserTurn, UserTurnGuard, intercept, record_tool,
};
pub use runtail_core::policy::{Cause, Reason, Verdict};
pub use runtail_core::sampler::{Alarm, AlarmKind, Counters, Flag, Flagged, Loss};
pub use runtail_core::summary::{RunSummary, Step, ToolUse};
pub use runtail_mapping::{
    Decision, DecisionKind, FinishReason, Media, Message, Part, Reply, Role, Termination, ToolCall,
    ToolDefinition, Usage,
};

/// The settings file as data, for [`Builder::configure`].
pub mod settings {
    pub use runtail_core::cost::Price;
    pub use runtail_core::settings::*;
}
