//! OTLP over gRPC.

use std::error::Error;
use std::sync::Arc;

use bytes::BufMut;
use http::uri::PathAndQuery;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use runtail_core::otlp::Batch;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};
use tonic_types::StatusExt;

use super::{Client, MAX_RESPONSE_LEN, Settings, accepted, status, unanswered};
use crate::export::courier::{Failure, Outcome};

const EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
/// tonic words a response over our limit just as a request over the server's. An odd number tells
/// them apart.
const RESPONSE_LIMIT: usize = MAX_RESPONSE_LEN + 1;

pub(super) async fn send(client: &Client, settings: &Settings, batch: &Arc<Batch>) -> Outcome {
    let mut grpc = Grpc::with_origin(client.clone(), settings.endpoint.clone())
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(RESPONSE_LIMIT);
    if settings.gzip {
        grpc = grpc.send_compressed(CompressionEncoding::Gzip);
    }
    let mut request = Request::new(Arc::clone(batch));
    *request.metadata_mut() = MetadataMap::from_headers(settings.headers.clone());
    request.set_timeout(settings.timeout);
    match grpc
        .unary(request, PathAndQuery::from_static(EXPORT), PassThrough)
        .await
    {
        Ok(response) => accepted(response.into_inner()),
        Err(status) => refusal(&status),
    }
}

fn refusal(status: &Status) -> Outcome {
    // Only a status made on this side has a source.
    if let Some(error) = status.source() {
        return unanswered(error);
    }
    let (code, message) = (status.code(), status.message());
    // tonic words the answers of servers that do not speak gRPC, such as a proxy's error page.
    let is_foreign = [
        "grpc-status",
        "invalid compression flag",
        "Missing response message",
    ]
    .iter()
    .any(|words| message.contains(words));
    let failure = if is_foreign && (message.contains("code 413") || message.contains("status: 413"))
    {
        Failure::TooLarge
    } else if is_foreign {
        Failure::Wait(None)
    } else if message.contains(&format!("{RESPONSE_LIMIT} bytes")) {
        Failure::Refused
    } else {
        let delay = status
            .get_details_retry_info()
            .map(|info| info.retry_delay.unwrap_or_default());
        status::of_grpc(code, message, delay)
    };
    Outcome::Failed(failure, format!("gRPC {code:?}: {message}"))
}

/// Copies a batch's bytes into the request, once, without decoding them.
#[derive(Clone, Copy)]
struct PassThrough;

impl Codec for PassThrough {
    type Encode = Arc<Batch>;
    type Decode = ExportTraceServiceResponse;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassThrough {
    type Item = Arc<Batch>;
    type Error = Status;

    fn encode(&mut self, batch: Arc<Batch>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.reserve(batch.request_len());
        batch.for_each_piece(|piece| out.put_slice(piece));
        Ok(())
    }
}

impl Decoder for PassThrough {
    type Item = ExportTraceServiceResponse;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Self::Item>, Status> {
        let response = ExportTraceServiceResponse::decode(bytes);
        response
            .map(Some)
            .map_err(|_| Status::internal("the answer is not an OTLP response"))
    }
}
