//! The ways that spans can reach an OTLP receiver.

use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use runtail::{Destination, Otlp, Protocol};

/// An exporter and a protocol.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    /// runtail's exporter.
    Own(Protocol),
    /// opentelemetry-otlp's, given to runtail.
    Wrapped(Protocol),
}

impl Way {
    /// All four.
    pub const ALL: [Self; 4] = [
        Self::Own(Protocol::Grpc),
        Self::Own(Protocol::HttpProtobuf),
        Self::Wrapped(Protocol::Grpc),
        Self::Wrapped(Protocol::HttpProtobuf),
    ];

    /// Its protocol.
    pub fn protocol(self) -> Protocol {
        let (Self::Own(protocol) | Self::Wrapped(protocol)) = self;
        protocol
    }

    /// A destination that sends this way to `url`, which has no path.
    pub fn to(self, url: String) -> Destination {
        match self {
            Self::Own(protocol) => Otlp::default().endpoint(url).protocol(protocol).into(),
            Self::Wrapped(Protocol::Grpc) => Destination::exporter(|| {
                SpanExporter::builder()
                    .with_tonic()
                    .with_endpoint(url)
                    .build()
            }),
            Self::Wrapped(_) => Destination::exporter(|| {
                SpanExporter::builder()
                    .with_http()
                    .with_endpoint(url + "/v1/traces")
                    .build()
            }),
        }
    }
}
