//! One model call, from its request to the end of its reply.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, StatusCode};
use opentelemetry::Context;
use runtail::intercept::Stray;
use runtail::{ChatGuard, Run, Toolset};

use super::inflate::Inflating;
use super::replay;
use crate::{Detail, Encoded, Endpoint, Failure, Request};

/// The kinds of failure that leave no whole response.
pub(super) mod kind {
    pub(crate) const CANCELLED: &str = "cancelled";
    pub(crate) const CONNECT: &str = "connect";
    pub(crate) const INCOMPLETE: &str = "incomplete_reply";
    pub(crate) const TIMEOUT: &str = "timeout";
    pub(crate) const TRANSPORT: &str = "transport";
}

/// What is read of a request.
pub(super) struct Outgoing<'a> {
    pub(super) method: &'a Method,
    pub(super) host: &'a str,
    /// The path and query.
    pub(super) target: &'a str,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: Option<&'a [u8]>,
}

/// What to do with a request.
#[expect(
    clippy::large_enum_variant,
    reason = "it is taken apart at once, and a box would cost every call"
)]
pub(super) enum Plan {
    Pass,
    Record(Call),
    /// Send nothing: this is a replay.
    Answer(Encoded),
}

/// A model call that awaits its response.
pub struct Call {
    guard: ChatGuard,
    endpoint: Endpoint,
    detail: Detail,
}

impl Call {
    pub(super) fn plan(outgoing: &Outgoing<'_>) -> Plan {
        let Some(endpoint) = Endpoint::recognize(outgoing.method.as_str(), outgoing.target) else {
            return Plan::Pass;
        };
        if Run::in_model_call() {
            // A replay wants content, so other runs are spared the decoding.
            if !Run::current().is_some_and(|run| run.wants_content()) {
                return Plan::Pass;
            }
            let replayed = decode(&endpoint, outgoing, Detail::Facts).and_then(|request| {
                Some(replay::encode(&endpoint, &request, &Run::recorded_reply()?))
            });
            return replayed.map_or(Plan::Pass, Plan::Answer);
        }
        let Some(run) = Run::current() else {
            return outside_any_run(&endpoint, outgoing);
        };
        let detail = if run.wants_content() {
            Detail::Content
        } else {
            Detail::Facts
        };
        let Some(mut request) = decode(&endpoint, outgoing, detail) else {
            return Plan::Pass;
        };
        let guard = start(&run, endpoint.provider(outgoing.host), &mut request, detail);
        let Some(recorded) = guard.recorded() else {
            return Plan::Record(Self {
                guard,
                endpoint,
                detail,
            });
        };
        let answer = replay::encode(&endpoint, &request, &recorded);
        match recorded {
            Ok(reply) => guard.finish(&reply),
            Err(failure) => drop(guard.fail(failure, None)),
        }
        Plan::Answer(answer)
    }

    /// Makes the call current, so that inner layers' spans nest under it and a second copy of this layer
    /// leaves it alone.
    pub(super) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _current = self.guard.context().attach();
        work()
    }

    pub(super) fn unanswered(self, error: &dyn Any) {
        self.guard.fail(transport_failure(error), None);
    }

    pub(super) fn answered(self, status: StatusCode, headers: &HeaderMap) -> Reading {
        let decoder = self.endpoint.reply_decoder(status.as_u16(), self.detail);
        Reading {
            guard: self.guard,
            decoder: Inflating::new(decoder, headers),
        }
    }
}

/// Gives nothing for a request of some other API that has the same path.
fn decode(endpoint: &Endpoint, outgoing: &Outgoing<'_>, detail: Detail) -> Option<Request> {
    match outgoing.body {
        Some(body) if !outgoing.headers.contains_key(CONTENT_ENCODING) => {
            endpoint.decode_request(body, detail).ok()
        }
        // The body cannot be seen, but the reply will say most of what matters.
        _ => Some(Request {
            model: endpoint.model.clone(),
            stream: endpoint.streams,
            ..Request::default()
        }),
    }
}

fn start(run: &Run, provider: &str, request: &mut Request, detail: Detail) -> ChatGuard {
    let tools = (detail == Detail::Content && !request.tools.is_empty())
        .then(|| Toolset::new(std::mem::take(&mut request.tools)));
    let names: Vec<_> = request
        .tools
        .iter()
        .map(|tool| tool.name.as_str())
        .collect();
    let parent = Context::current();
    let mut chat = run
        .chat(provider, request.model.as_deref().unwrap_or("unknown"))
        .under(&parent)
        .messages(&request.messages)
        .last_tool_result(request.last_tool_result)
        .tool_names(&names);
    if let Some(tools) = &tools {
        chat = chat.tools(tools);
    }
    if request.message_count > 0 {
        chat = chat.context_size(request.message_count, request.context_bytes);
    }
    chat.start()
}

fn outside_any_run(endpoint: &Endpoint, outgoing: &Outgoing<'_>) -> Plan {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if WARNED.load(Ordering::Relaxed) && !Stray::can_be_refused() {
        return Plan::Pass;
    }
    let Some(request) = decode(endpoint, outgoing, Detail::Facts) else {
        return Plan::Pass;
    };
    if let Some(refusal) = Stray::Model.refusal() {
        return Plan::Answer(replay::encode(endpoint, &request, &Err(refusal)));
    }
    if !WARNED.swap(true, Ordering::Relaxed) {
        tracing::warn!(
            target: "runtail",
            "a model call was made outside any run, so RecordLayer does not record it; make it inside \
             `agent.run(...)`, and give a spawned task the run with `run.attach(...)`"
        );
    }
    Plan::Pass
}

/// An HTTP client's error often quotes the URL, which can hold a key, so its text is never taken.
fn transport_failure(error: &dyn Any) -> runtail::Failure {
    #[cfg(feature = "reqwest")]
    if let Some(kind) = super::reqwest::kind_of(error) {
        return runtail::Failure::new(kind, "");
    }
    let kind = match error.downcast_ref().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::TimedOut) => kind::TIMEOUT,
        Some(std::io::ErrorKind::ConnectionRefused) => kind::CONNECT,
        _ => kind::TRANSPORT,
    };
    runtail::Failure::new(kind, "")
}

/// A model call whose reply is arriving.
pub(super) struct Reading {
    guard: ChatGuard,
    decoder: Inflating,
}

/// Why no more of a body will be seen.
pub(super) enum End<'a> {
    Whole,
    Broken(&'a dyn Any),
    Dropped,
}

impl Reading {
    /// Says whether that was a stream's last event.
    pub(super) fn push(&mut self, bytes: &Bytes) -> bool {
        let Some(decoder) = self.decoder.push(bytes) else {
            return false;
        };
        if decoder.has_output() {
            self.guard.first_token();
        }
        decoder.has_ended()
    }

    pub(super) fn end(self, end: End<'_>) {
        let Some(decoded) = self.decoder.finish() else {
            return;
        };
        let failure = match (decoded.failure, end) {
            (Some(Failure::Provider(error)), _) => replay::failure_of(error),
            (_, End::Broken(error)) => transport_failure(error),
            (Some(Failure::Incomplete), End::Whole) => runtail::Failure::new(kind::INCOMPLETE, ""),
            (Some(Failure::Incomplete), End::Dropped) => runtail::Failure::new(kind::CANCELLED, ""),
            // A reply that we cannot read may be one that its client can.
            (Some(Failure::Undecodable(_)) | None, _) => return self.guard.finish(&decoded.reply),
        };
        self.guard.fail(failure, Some(&decoded.reply));
    }
}
