//! `runtail relay`, as a process and over real sockets.

mod access;
mod crash;
mod operation;
mod overload;
mod peers;
mod protocol;
mod verdicts;

use std::collections::BTreeSet;

use runtail_tests::foreign::{Shape, Span, agent};
use runtail_tests::{Attributes, Encoding, Received, Relay, RelayBuilder, Sink, wait_until};

/// Only runs with a cause are kept. It ends inside the `[keep]` table.
const FOR_CAUSE: &str = "[keep]\nwarmup = 0\nbaseline = 0\nsuspicious = 0\n";

/// A relay that judges a run a second or two after its end.
fn relay_to(sink: &Sink, settings: &str) -> RelayBuilder {
    Relay::to(&sink.url(), settings).option("--grace", "1s")
}

fn ids<'a>(spans: impl IntoIterator<Item = &'a Span>) -> BTreeSet<&'a [u8]> {
    spans.into_iter().map(|span| &span.span_id[..]).collect()
}

/// Waits until each of `sent` has arrived, and gives all that has.
#[track_caller]
fn wait_for(sink: &Sink, sent: &[Span]) -> Vec<Received> {
    let wanted = ids(sent);
    wait_until("the spans arrive", || {
        sink.span_count() >= wanted.len()
            && wanted.is_subset(&ids(sink.spans().iter().map(|it| &it.span)))
    });
    sink.spans()
}

/// Checks that exactly these spans arrived, each once, apart from those that runtail makes.
#[track_caller]
fn assert_exactly(arrived: &[Received], sent: &[Span]) {
    let relayed = || {
        arrived
            .iter()
            .map(|it| &it.span)
            .filter(|span| !span.name.starts_with("runtail"))
    };
    let (found, wanted) = (ids(relayed()), ids(sent));
    let (missing, extra) = (
        wanted.difference(&found).count(),
        found.difference(&wanted).count(),
    );
    assert_eq!(
        (missing, extra, relayed().count()),
        (0, 0, sent.len()),
        "missing, extra and all spans"
    );
}

/// The reasons that the trace of `span` was kept for.
fn reasons<'a>(arrived: &'a [Received], span: &Span) -> Vec<&'a str> {
    let trace = arrived.iter().filter(|it| it.trace_id == span.trace_id);
    trace
        .flat_map(|it| it.texts("runtail.keep.reasons"))
        .collect()
}

/// Posts a flag for the trace of `span`, and gives the status and the answer.
fn flag(relay: &Relay, span: &Span, body: &'static str) -> (u16, String) {
    let trace_id = opentelemetry::TraceId::from_bytes(span.trace_id[..].try_into().unwrap());
    let sender = relay.sender(Encoding::Json);
    let request = sender.request(http::Method::POST, &format!("/v1/runs/{trace_id}/flag"));
    let answer = request.body(body).send().unwrap();
    (answer.status().as_u16(), answer.text().unwrap())
}

/// Waits until every run that has ended so far is judged, by sending a failed one after them.
fn settle(relay: &Relay, sink: &Sink) {
    // Traces are looked at once a second, so one a second younger may be judged first.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    let marker = Span {
        name: "runtail test marker".into(),
        ..agent("marker").failing_if(true)
    };
    relay
        .sender(Encoding::Protobuf)
        .insist(std::slice::from_ref(&marker));
    wait_for(sink, std::slice::from_ref(&marker));
}
