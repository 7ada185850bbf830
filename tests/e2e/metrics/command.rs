//! How the `runtail` command exports metrics.

use std::ffi::OsStr;
use std::process::{Command, Output};

use runtail_tests::{Certificates, Request, Sink, runtail_binary};

pub(super) fn demo(runs: u32, variables: &[(&str, &dyn AsRef<OsStr>)]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    Command::new(runtail_binary())
        .args(["demo", "--runs", &runs.to_string()])
        .current_dir(&folder)
        .env_clear()
        .env("RUNTAIL_DIR", folder.path())
        .envs(variables.iter().map(|(name, value)| (name, value.as_ref())))
        .output()
        .unwrap()
}

fn metric_requests(sink: &Sink) -> Vec<Request> {
    let is_metrics = |request: &Request| request.path.to_lowercase().contains("metrics");
    sink.requests().into_iter().filter(is_metrics).collect()
}

#[test]
fn metrics_use_the_same_variables_as_spans() {
    let certificates = Certificates::generate();
    let (chain, key) = certificates.client();
    for (protocol, path, encoding) in [
        (
            "grpc",
            "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
            "grpc-encoding",
        ),
        ("http/protobuf", "/v1/metrics", "content-encoding"),
    ] {
        let sink = Sink::builder().mutual_tls(&certificates).start();
        demo(
            2,
            &[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url()),
                ("OTEL_EXPORTER_OTLP_PROTOCOL", &protocol),
                ("OTEL_EXPORTER_OTLP_COMPRESSION", &"gzip"),
                ("OTEL_EXPORTER_OTLP_HEADERS", &"x-signal=any"),
                ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", &"x-signal=metrics"),
                ("OTEL_EXPORTER_OTLP_CERTIFICATE", &certificates.authority()),
                ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &chain),
                ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key),
            ],
        );
        let request = metric_requests(&sink).pop().expect(protocol);
        assert_eq!(request.path, path);
        assert_eq!(
            Vec::from_iter(request.headers.get_all("x-signal")),
            ["metrics"]
        );
        assert_eq!(request.headers[encoding], "gzip");
    }
}

#[test]
fn an_endpoint_that_takes_no_metrics_gets_a_warning_and_they_can_be_turned_off() {
    for (exporter, is_on) in [("none", false), ("otlp", true)] {
        let sink = Sink::start();
        let output = demo(
            2,
            &[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url()),
                ("OTEL_METRICS_EXPORTER", &exporter),
            ],
        );
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && sink.span_count() > 0, "{stderr}");
        assert_eq!(
            stderr.contains("did not take the metrics"),
            is_on,
            "{stderr}"
        );
        assert_eq!(metric_requests(&sink).len(), usize::from(is_on));
    }
}

#[test]
fn a_bad_metrics_variable_is_named() {
    let sink = Sink::start();
    let output = demo(
        2,
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url()),
            ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", &"udp"),
        ],
    );
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL")
    );
}
