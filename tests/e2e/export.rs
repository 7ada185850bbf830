//! OTLP as its specification and its standard variables say.

use std::sync::mpsc;
use std::time::Duration;

use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use runtail::{Destination, Loss, Protocol};
use runtail_tests::{
    Certificates, PROTOCOLS, Pipeline, PipelineBuilder, Reply, Sink, Way, chat, failed_run,
    read_span_file, wait_until,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Records one kept run of ten spans.
fn with_a_run(builder: PipelineBuilder) -> Pipeline {
    let pipeline = builder.start();
    failed_run(&pipeline.agent("support"), |run| {
        (0..9).for_each(|_| chat(run))
    });
    pipeline
}

fn sending(sink: &Sink, way: Way) -> PipelineBuilder {
    Pipeline::builder().destination(way.to(sink.url()))
}

fn by_variables(sink: &Sink, protocol: Protocol) -> PipelineBuilder {
    let name = if protocol == Protocol::Grpc {
        "grpc"
    } else {
        "http/protobuf"
    };
    Pipeline::builder()
        .destination(Destination::default())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url())
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", name)
}

#[test]
fn the_standard_variables_set_the_endpoint_headers_and_compression() {
    for (protocol, encoding) in PROTOCOLS
        .into_iter()
        .zip(["grpc-encoding", "content-encoding"])
    {
        let sink = Sink::start();
        let builder = by_variables(&sink, protocol)
            .env(
                "OTEL_EXPORTER_OTLP_HEADERS",
                "authorization=Bearer%20abc, x-team=agents",
            )
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
        with_a_run(builder).finish();

        assert_eq!(sink.span_count(), 10);
        let request = &sink.requests()[0];
        assert_eq!(request.protocol, protocol);
        assert_eq!(request.headers["authorization"], "Bearer abc");
        assert_eq!(request.headers["x-team"], "agents");
        assert_eq!(request.headers[encoding], "gzip");
    }
}

#[test]
fn the_standard_variables_set_up_mutual_tls() {
    let certificates = Certificates::generate();
    let (chain, key) = certificates.client();
    for protocol in PROTOCOLS {
        let sink = Sink::builder().mutual_tls(&certificates).start();
        let builder = by_variables(&sink, protocol)
            .env(
                "OTEL_EXPORTER_OTLP_CERTIFICATE",
                certificates.authority().to_str().unwrap(),
            )
            .env(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
                chain.to_str().unwrap(),
            )
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", key.to_str().unwrap());
        with_a_run(builder).finish();
        assert_eq!(sink.span_count(), 10);
    }
}

#[test]
fn a_receiver_that_is_not_trusted_is_sent_nothing() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    for protocol in PROTOCOLS {
        let sink = Sink::builder().tls(&theirs).start();
        let destination = sink.otlp(protocol).certificate(ours.authority());
        let pipeline = with_a_run(Pipeline::builder().destination(destination));
        wait_until("the export fails", || {
            pipeline.stats().export_problem.is_some()
        });

        let error = pipeline
            .provider
            .shutdown_with_timeout(Duration::from_millis(100))
            .unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
        assert_eq!(sink.request_count(), 0);
    }
}

#[test]
fn every_destination_gets_the_same_spans() {
    let shape = |spans: Vec<runtail_tests::Received>| -> Vec<_> {
        let without_ids = |mut received: runtail_tests::Received| {
            let span = &mut received.span;
            (span.trace_id, span.span_id, span.parent_span_id) = Default::default();
            (span.start_time_unix_nano, span.end_time_unix_nano) = (0, 0);
            // No status means an unset one.
            span.status.get_or_insert_default();
            received
        };
        spans.into_iter().map(without_ids).collect()
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("spans.jsonl");
    with_a_run(Pipeline::builder().destination(Destination::file(&file))).finish();
    let expected = shape(read_span_file(file));
    assert_eq!(expected.len(), 10);
    for way in Way::ALL {
        let sink = Sink::start();
        with_a_run(sending(&sink, way)).finish();
        assert_eq!(shape(sink.spans()), expected, "{way:?}");
    }
}

#[test]
fn a_wrapped_exporter_can_use_the_async_http_client_with_no_runtime() {
    let sink = Sink::start();
    let url = sink.url() + "/v1/traces";
    let destination = Destination::exporter(|| {
        let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
        builder
            .with_http_client(reqwest::Client::new())
            .with_endpoint(url)
            .build()
    });
    with_a_run(Pipeline::builder().destination(destination)).finish();
    assert_eq!(sink.span_count(), 10);
}

#[test]
fn an_outage_is_retried() {
    for way in Way::ALL {
        let sink = Sink::start();
        sink.script([Reply::unavailable(), Reply::unavailable()]);
        with_a_run(sending(&sink, way)).flush(PATIENCE).unwrap();
        assert_eq!(
            (sink.request_count(), sink.span_count()),
            (3, 10),
            "{way:?}"
        );
    }
}

#[test]
fn a_passing_error_inside_the_receiver_loses_nothing() {
    for way in Way::ALL {
        let sink = Sink::start();
        sink.script([Reply::refuse(tonic::Code::Internal, 500, "no database")]);
        with_a_run(sending(&sink, way)).flush(PATIENCE).unwrap();
        assert_eq!(
            (sink.request_count(), sink.span_count()),
            (2, 10),
            "{way:?}"
        );
    }
}

#[test]
fn a_proxy_with_nothing_behind_it_is_an_outage() {
    let sink = Sink::start();
    sink.script([408, 522].map(|status| Reply::refuse(tonic::Code::Unavailable, status, "")));
    with_a_run(sending(&sink, Way::Own(Protocol::HttpProtobuf)))
        .flush(PATIENCE)
        .unwrap();
    assert_eq!((sink.request_count(), sink.span_count()), (3, 10));
}

#[test]
fn a_wrapped_exporter_gets_the_resource_each_flush_and_the_shutdown() {
    #[derive(Debug)]
    struct Spy(mpsc::Sender<&'static str>);

    impl SpanExporter for Spy {
        async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
            self.0.send("export").unwrap();
            Ok(())
        }

        fn set_resource(&mut self, _: &Resource) {
            self.0.send("resource").unwrap();
        }

        fn force_flush(&self) -> OTelSdkResult {
            self.0.send("flush").unwrap();
            Ok(())
        }

        fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
            self.0.send("shutdown").unwrap();
            Ok(())
        }
    }

    let (sender, calls) = mpsc::channel();
    let spy = Destination::exporter(move || Ok::<_, std::io::Error>(Spy(sender)));
    let pipeline = with_a_run(Pipeline::builder().destination(spy));
    pipeline.provider.force_flush().unwrap();
    assert_eq!(
        Vec::from_iter(calls.try_iter()),
        ["resource", "export", "flush"]
    );
    pipeline.provider.shutdown().unwrap();
    assert_eq!(Vec::from_iter(calls.try_iter()), ["flush", "shutdown"]);
}

#[test]
fn throttling_is_honoured_with_no_runtime() {
    let delay = Duration::from_secs(1);
    for protocol in PROTOCOLS {
        let sink = Sink::start();
        sink.script([Reply::throttle(delay)]);
        with_a_run(sending(&sink, Way::Own(protocol)))
            .flush(PATIENCE)
            .unwrap();
        let requests = sink.requests();
        assert!(requests[1].at - requests[0].at >= delay);
        assert_eq!(sink.span_count(), 10);
    }
}

#[test]
fn partial_success_is_counted_reported_and_not_retried() {
    for protocol in PROTOCOLS {
        let sink = Sink::start();
        sink.script([Reply::Partial {
            rejected: 3,
            message: "too old".into(),
        }]);
        let pipeline = with_a_run(sending(&sink, Way::Own(protocol)));

        let error = pipeline.flush(PATIENCE).unwrap_err();
        assert_eq!((error.lost, error.waiting), (3, 0));
        assert!(error.to_string().contains("too old"), "{error}");
        let total = pipeline.stats().total;
        assert_eq!(
            (total.spans_exported, total.spans_lost[&Loss::Rejected]),
            (7, 3)
        );
        assert_eq!(sink.request_count(), 1);
    }
}

#[test]
fn refused_spans_are_reported_and_block_nothing() {
    for protocol in PROTOCOLS {
        let sink = Sink::start();
        sink.script([Reply::invalid()]);
        let pipeline = with_a_run(sending(&sink, Way::Own(protocol)));
        assert_eq!(pipeline.flush(PATIENCE).unwrap_err().lost, 10);
        failed_run(&pipeline.agent("support"), chat);
        pipeline.finish();
        assert_eq!(sink.span_count(), 2);
    }
}

#[test]
fn a_flush_says_what_is_waiting_and_a_later_one_delivers_it() {
    for way in Way::ALL {
        let mut sink = Sink::start();
        sink.stop();
        let pipeline = with_a_run(sending(&sink, way));
        let error = pipeline.flush(Duration::from_millis(100)).unwrap_err();
        assert_eq!((error.waiting, error.lost), (10, 0), "{way:?}");
        sink.restart();
        pipeline.flush(PATIENCE).unwrap();
        assert_eq!(sink.span_count(), 10, "{way:?}");
    }
}
