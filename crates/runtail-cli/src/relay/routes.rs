//! What each path does. Every listener serves them all.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Request, StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use opentelemetry::KeyValue;
use runtail::{Flag, Flagged};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::Relay;
use super::answer::{self, Fault, Format, Problem, Response};
use super::upstream::RELAY_HEADER;
use crate::run::IdPrefix;

const GRPC_TRACES: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
/// How long a body may take to arrive.
pub(super) const BODY_PATIENCE: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);
const MAX_FLAG_LEN: usize = 64 << 10;

/// Answers a request. `admitted` is called if it comes from someone who may send.
pub(super) async fn answer(
    relay: Arc<Relay>,
    request: Request<Incoming>,
    admitted: impl FnOnce(),
) -> Response {
    let (head, mut body) = request.into_parts();
    let format = Format::of(&head.headers);
    let outcome = match head.uri.path() {
        "/healthz" => Ok(answer::json(StatusCode::OK, &json!({ "status": "alive" }))),
        "/readyz" => readiness(&relay),
        _ => match admit(&relay, &head).inspect(|()| admitted()) {
            Ok(()) => route(&relay, &head, format, &mut body).await,
            Err(problem) => Err(problem),
        },
    };
    if let Some(requests) = relay
        .requests
        .as_ref()
        .filter(|_| head.method == Method::POST)
    {
        let outcome = outcome
            .as_ref()
            .map_or_else(Problem::outcome, |_| "accepted");
        requests.add(1, &[KeyValue::new("runtail.outcome", outcome)]);
    }
    // A sender that is still writing would see a broken connection, and never the answer.
    if outcome.is_err() && head.version < Version::HTTP_2 {
        tokio::spawn(timeout(LINGER, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
    outcome.unwrap_or_else(|problem| problem.answer(format.unwrap_or(Format::Json)))
}

fn readiness(relay: &Relay) -> Result<Response, Problem> {
    relay.receiver.readiness()?;
    Ok(answer::json(StatusCode::OK, &json!({ "status": "ready" })))
}

fn admit(relay: &Relay, head: &Parts) -> Result<(), Problem> {
    if head
        .headers
        .get(RELAY_HEADER)
        .is_some_and(|id| *id == relay.id)
    {
        return Err(Fault::Loop
            .because("the relay is forwarding to itself; check OTEL_EXPORTER_OTLP_ENDPOINT"));
    }
    relay.access().admit(&head.headers)
}

async fn route(
    relay: &Arc<Relay>,
    head: &Parts,
    format: Option<Format>,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let path = head.uri.path();
    let flagged = path
        .strip_prefix("/v1/runs/")
        .and_then(|rest| rest.strip_suffix("/flag"));
    if flagged.is_none() && ![GRPC_TRACES, "/v1/traces"].contains(&path) {
        return Err(not_found(path));
    }
    if head.method != Method::POST {
        return Err(Fault::WrongMethod.because("this path takes POST"));
    }
    match (flagged, format) {
        (Some(trace_id), _) => flag(relay, trace_id, body).await,
        (None, Some(format)) => export(relay, head, format, body).await,
        (None, None) => Err(Fault::Unsupported
            .because("the content type must be application/x-protobuf or application/json")),
    }
}

fn not_found(path: &str) -> Problem {
    let is_about = |signal| path.split(['/', '.']).any(|word| word == signal);
    match ["metrics", "logs", "profiles"].into_iter().find(|&signal| is_about(signal)) {
        Some(signal) => Fault::NotFound.because(format_args!(
            "the runtail relay takes traces only, not {signal}: name it in OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, \
             and your collector in OTEL_EXPORTER_OTLP_ENDPOINT"
        )),
        None => Fault::NotFound.because("the runtail relay takes traces at /v1/traces"),
    }
}

async fn export(
    relay: &Arc<Relay>,
    head: &Parts,
    format: Format,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let mut payload = relay
        .budget
        .begin(format, &head.headers, body.size_hint().lower())?;
    relay.receiver.readiness()?;
    in_time(async {
        while let Some(frame) = body.frame().await {
            // Retryable, in case anyone is still there to hear it.
            let frame = frame.map_err(|_| Fault::Busy.because("the body broke off"))?;
            frame
                .data_ref()
                .map_or(Ok(()), |chunk| payload.push(chunk))?;
        }
        Ok(())
    })
    .await?;
    let relay = Arc::clone(relay);
    let taken = work(move || Ok(relay.receiver.receive(payload.protobuf()?)?)).await?;
    Ok(answer::taken(taken, format))
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct FlagRequest {
    reason: Option<String>,
    score: Option<f64>,
    comment: Option<String>,
}

async fn flag(
    relay: &Arc<Relay>,
    trace_id: &str,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let trace_id = trace_id.parse::<IdPrefix>().ok().and_then(|id| id.whole());
    let trace_id = trace_id
        .ok_or_else(|| Fault::Malformed.because("expected all 32 hex digits of a trace id"))?;
    let text = in_time(async {
        let collected = Limited::new(body, MAX_FLAG_LEN).collect().await;
        collected.map_err(|_| Fault::TooLarge.because("a flag is at most 64 KiB"))
    });
    let request = match text.await?.to_bytes().trim_ascii() {
        [] => FlagRequest::default(),
        text => serde_json::from_slice(text).map_err(|error| Fault::Malformed.because(error))?,
    };
    let reason = request.reason.filter(|reason| !reason.trim().is_empty());
    let mut flag = Flag::new(reason.unwrap_or_else(|| "flagged".into()));
    (flag.score, flag.comment) = (request.score, request.comment);
    let relay = Arc::clone(relay);
    let (status, found) = match work(move || Ok(relay.receiver.flag(trace_id, flag)?)).await? {
        Flagged::Open => (StatusCode::OK, "open"),
        Flagged::AlreadyKept => (StatusCode::OK, "already_kept"),
        Flagged::BroughtBack => (StatusCode::OK, "brought_back"),
        _ => (StatusCode::NOT_FOUND, "unknown"),
    };
    Ok(answer::json(status, &json!({ "found": found })))
}

async fn in_time<T>(reading: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let too_slow = |_| {
        Fault::Busy.because(format_args!(
            "the body did not arrive within {BODY_PATIENCE:?}"
        ))
    };
    timeout(BODY_PATIENCE, reading).await.map_err(too_slow)?
}

/// Runs on a worker, and to its end even if the sender hangs up.
async fn work<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let failed = |_| Fault::Busy.because("the relay failed on this request");
    tokio::task::spawn_blocking(job).await.map_err(failed)?
}
