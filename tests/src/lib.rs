//! What the end-to-end tests and benchmarks share. Its helpers panic on failure, as tests do.

mod child;
mod collector;
#[cfg(doctest)]
mod docs;
pub mod foreign;
mod model_server;
mod paths;
mod pipeline;
mod port;
mod received;
mod relay;
mod sender;
mod sink;
mod steps;
mod tls;
mod way;

use std::time::{Duration, Instant};

pub use child::{alone, child_command, child_order};
pub use collector::Collector;
pub use model_server::{Answer, ModelServer};
pub use paths::{cache, example_binary, runtail_binary, shared};
pub use pipeline::{Pipeline, PipelineBuilder};
pub use port::Port;
pub use received::{Attributes, Received, Spans, read_span_file};
pub use relay::{Relay, RelayBuilder};
pub use sender::{Encoding, Refused, Sender};
pub use sink::{Reply, Request, Sink, SinkBuilder};
pub use steps::{chat, completed_run, failed_run, tool};
pub use tls::Certificates;
pub use way::Way;

/// Both OTLP protocols, for tests that loop over them.
pub const PROTOCOLS: [runtail::Protocol; 2] =
    [runtail::Protocol::Grpc, runtail::Protocol::HttpProtobuf];

/// Waits for `condition`. The deadline is long because it only guards against a hang.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
