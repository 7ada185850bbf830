//! From a request's body to the protobuf in it, within the limits on size.

use std::io::Read;
use std::sync::Arc;

use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use runtail_core::otlp::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::answer::{Fault, Format, Problem};

/// A gRPC message follows a flag for compression and four bytes of length.
const PREFIX_LEN: usize = 5;
const INFLATE_STEP: u64 = 256 << 10;

/// The memory for all requests in progress.
pub(super) struct Budget {
    bytes: Arc<Semaphore>,
    max_request: usize,
}

impl Budget {
    pub(super) fn new(max_request: usize) -> Self {
        // The largest request fits along with what it inflates to.
        let bytes = 2 * (max_request + PREFIX_LEN).max(16 << 20);
        Self {
            bytes: Arc::new(Semaphore::new(bytes)),
            max_request,
        }
    }

    /// Room for one request. `announced` is the length that it claims.
    pub(super) fn begin(
        &self,
        format: Format,
        headers: &HeaderMap,
        announced: u64,
    ) -> Result<Payload, Problem> {
        let is_grpc = format == Format::Grpc;
        let encoding = headers.get(if is_grpc {
            "grpc-encoding"
        } else {
            "content-encoding"
        });
        let encoding = encoding.map(|name| name.as_bytes().to_ascii_lowercase());
        let is_gzip = match encoding.as_deref() {
            None | Some(b"" | b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => {
                return Err(Fault::Unsupported.because("the relay takes gzip or no compression"));
            }
        };
        let mut payload = Payload {
            bytes: Vec::new(),
            format,
            is_gzip,
            start: if is_grpc { PREFIX_LEN } else { 0 },
            limit: self.max_request,
            budget: Arc::clone(&self.bytes),
            held: None,
        };
        payload.expect(usize::try_from(announced).unwrap_or(usize::MAX))?;
        Ok(payload)
    }
}

/// A body as it arrives. It counts against the budget until it is dropped.
pub(super) struct Payload {
    bytes: Vec<u8>,
    format: Format,
    is_gzip: bool,
    /// Where the message starts.
    start: usize,
    limit: usize,
    budget: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

impl Payload {
    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), Problem> {
        let len_before = self.bytes.len();
        self.check_len((len_before + chunk.len()).saturating_sub(self.start))?;
        self.hold(chunk.len())?;
        self.bytes.extend_from_slice(chunk);
        match self.prefix().filter(|_| len_before < PREFIX_LEN) {
            Some((_, len)) => self.expect(len.saturating_add(PREFIX_LEN)),
            None => Ok(()),
        }
    }

    /// The encoded `ExportTraceServiceRequest`, which is yet to be validated.
    pub(super) fn protobuf(&mut self) -> Result<&[u8], Problem> {
        if self.format == Format::Grpc {
            let len = self.bytes.len().saturating_sub(PREFIX_LEN);
            self.is_gzip = match self.prefix() {
                Some((0, stated)) if stated == len => false,
                Some((1, stated)) if stated == len && self.is_gzip => true,
                _ => return Err(Fault::Malformed.because("the body is not one gRPC message")),
            };
        }
        if self.is_gzip && self.bytes.len() > self.start {
            self.inflate()?;
        }
        if self.format == Format::Json && !self.bytes.is_empty() {
            let text = std::mem::take(&mut self.bytes);
            json::read_request(&text, &mut self.bytes).map_err(|error| {
                Fault::Malformed.because(format_args!("the request is not OTLP/JSON: {error}"))
            })?;
        }
        Ok(&self.bytes[self.start..])
    }

    fn prefix(&self) -> Option<(u8, usize)> {
        let &[flag, ref len @ ..] = self.bytes.first_chunk::<PREFIX_LEN>()?;
        (self.format == Format::Grpc).then_some((flag, u32::from_be_bytes(*len) as usize))
    }

    fn inflate(&mut self) -> Result<(), Problem> {
        let (compressed, start) = (
            std::mem::take(&mut self.bytes),
            std::mem::take(&mut self.start),
        );
        let mut decoder = MultiGzDecoder::new(&compressed[start..]);
        loop {
            let read = (&mut decoder)
                .take(INFLATE_STEP)
                .read_to_end(&mut self.bytes);
            let read = read.map_err(|error| {
                Fault::Malformed.because(format_args!("the body is not gzip: {error}"))
            })?;
            if read == 0 {
                return Ok(());
            }
            self.check_len(self.bytes.len())?;
            self.hold(read)?;
        }
    }

    /// Only what arrives is held against the budget, so a false claim keeps nobody else out.
    fn expect(&mut self, len: usize) -> Result<(), Problem> {
        self.check_len(len.saturating_sub(self.start))?;
        // Without the room, it is found as the bytes come.
        let _ = self
            .bytes
            .try_reserve_exact(len.saturating_sub(self.bytes.len()));
        Ok(())
    }

    fn check_len(&self, len: usize) -> Result<(), Problem> {
        if len <= self.limit {
            return Ok(());
        }
        Err(Fault::TooLarge.because(format_args!(
            "the request is past the size limit of {}; send smaller batches, or raise --max-request",
            ByteSize(self.limit as u64)
        )))
    }

    fn hold(&mut self, len: usize) -> Result<(), Problem> {
        let more = Arc::clone(&self.budget).try_acquire_many_owned(len as u32);
        let more =
            more.map_err(|_| Fault::Busy.because("the relay has too many requests in progress"))?;
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        Ok(())
    }
}
