use crate::export::Courier;
use crate::{Destination, ExportError, Otlp, Protocol};

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Opening connects to nothing.
fn open(otlp: Otlp, variables: Variables) -> Result<Courier, ExportError> {
    Destination::from(otlp).open(&|name| {
        let suffix = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
        variables
            .iter()
            .find(|(found, _)| *found == suffix)
            .map(|(_, value)| (*value).into())
    })
}

#[test]
fn the_endpoint_and_protocol_follow_the_variables() {
    let cases: &[(Variables, &str)] = &[
        (&[], "http://localhost:4318/v1/traces (HTTP)"),
        (
            &[("ENDPOINT", " "), ("PROTOCOL", "grpc")],
            "http://localhost:4317 (gRPC)",
        ),
        (
            &[("ENDPOINT", "http://a.test:4317/")],
            "http://a.test:4317 (gRPC)",
        ),
        (
            &[("ENDPOINT", "http://[::1]:4317\r")],
            "http://[::1]:4317 (gRPC)",
        ),
        (
            &[
                ("ENDPOINT", "http://a.test:4317"),
                ("PROTOCOL", "http/protobuf"),
            ],
            "http://a.test:4317/v1/traces (HTTP)",
        ),
        (
            &[("ENDPOINT", "http://a.test/otel/")],
            "http://a.test/otel/v1/traces (HTTP)",
        ),
        (
            &[("ENDPOINT", "http://a.test/v1/traces")],
            "http://a.test/v1/traces (HTTP)",
        ),
        (
            &[
                ("ENDPOINT", "http://a.test"),
                ("TRACES_ENDPOINT", "http://b.test/in"),
            ],
            "http://b.test/in (HTTP)",
        ),
        (
            &[("ENDPOINT", "a.test:4317"), ("INSECURE", "TRUE")],
            "http://a.test:4317 (gRPC)",
        ),
        (
            &[("ENDPOINT", "http://me:secret@a.test?key=secret")],
            "http://a.test/v1/traces (HTTP)",
        ),
    ];
    for (variables, expected) in cases {
        assert_eq!(
            open(Otlp::default(), variables).unwrap().describe(),
            *expected
        );
    }
}

#[test]
fn the_builder_beats_the_variables_even_when_they_are_bad() {
    let otlp = Otlp::default()
        .endpoint("http://a.test:1")
        .protocol(Protocol::Grpc)
        .gzip(true);
    let variables = [
        ("TRACES_ENDPOINT", "http://b.test"),
        ("PROTOCOL", "?"),
        ("COMPRESSION", "?"),
    ];
    assert_eq!(
        open(otlp, &variables).unwrap().describe(),
        "http://a.test:1 (gRPC)"
    );
}

#[test]
fn a_bad_variable_is_named_and_no_secret_is_quoted() {
    for (name, value) in [
        ("ENDPOINT", "ftp://me:secret@a.test"),
        ("TRACES_ENDPOINT", "http://a.test:99999"),
        ("ENDPOINT", "http://"),
        ("PROTOCOL", "http/json"),
        ("TRACES_COMPRESSION", "zstd"),
        ("TIMEOUT", "10s"),
        ("INSECURE", "yes"),
        ("HEADERS", "a=b,Bearer secret"),
        ("HEADERS", "a=secret%0D%0Ab: c"),
        ("CERTIFICATE", "no-such-file.pem"),
        ("CERTIFICATE", "-----BEGIN secret"),
        ("CERTIFICATE", "Cargo.toml"),
        ("CLIENT_KEY", "key.pem"),
        ("CLIENT_CERTIFICATE", "client.pem"),
    ] {
        // An endpoint with no scheme uses TLS.
        let variables = [(name, value), ("ENDPOINT", "a.test")];
        let error = open(Otlp::default(), &variables)
            .err()
            .expect(value)
            .to_string();
        assert!(
            error.starts_with(&format!("OTEL_EXPORTER_OTLP_{name}: ")),
            "{error}"
        );
        assert!(!error.contains("secret"), "{error}");
    }
}

#[test]
fn debug_output_has_no_secret() {
    let otlp = Otlp::default()
        .endpoint("http://me:secret@a.test?key=secret")
        .header("a", "secret");
    let shown = format!("{:?}", Destination::from(otlp));
    assert!(
        shown.contains("a.test") && !shown.contains("secret"),
        "{shown}"
    );
}
