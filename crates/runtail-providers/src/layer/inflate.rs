//! Undoing a reply's `Content-Encoding`, on our own copy of its bytes.

use std::io::{self, Write};

use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::{DecodeError, Decoded, ReplyDecoder};

/// A few compressed bytes can stand for gigabytes, and inflating them would stall the caller.
const MAX_INFLATED: usize = 128 << 20;

/// A reply decoder, behind the decompressor that its reply needs.
pub(super) struct Inflating(Box<dyn Stage>);

/// Where plain bytes end up.
struct Plain {
    decoder: Option<ReplyDecoder>,
    room: usize,
}

trait Stage: Write + Send + Sync {
    fn plain(&mut self) -> &mut Plain;
}

impl Stage for Plain {
    fn plain(&mut self) -> &mut Plain {
        self
    }
}

macro_rules! decompressors {
    ($($(#[$cfg:meta])* $kind:ty),*) => {$(
        $(#[$cfg])*
        impl Stage for $kind {
            fn plain(&mut self) -> &mut Plain {
                self.get_mut()
            }
        }
    )*};
}

decompressors!(
    flate2::write::MultiGzDecoder<Plain>,
    flate2::write::ZlibDecoder<Plain>,
    #[cfg(feature = "brotli")]
    brotli_decompressor::DecompressorWriter<Plain>,
    #[cfg(feature = "zstd")]
    zstd::stream::write::Decoder<'static, Plain>
);

impl Write for Plain {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self
            .room
            .checked_sub(bytes.len())
            .ok_or(io::ErrorKind::FileTooLarge)?;
        if let Some(decoder) = &mut self.decoder {
            decoder.push(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Inflating {
    pub(super) fn new(decoder: ReplyDecoder, headers: &HeaderMap) -> Self {
        let plain = |room| Plain {
            decoder: Some(decoder),
            room,
        };
        let encoding = headers
            .get(CONTENT_ENCODING)
            .map(|value| value.as_bytes().trim_ascii().to_ascii_lowercase());
        Self(match encoding.as_deref() {
            None | Some(b"" | b"identity") => Box::new(plain(usize::MAX)),
            Some(b"gzip" | b"x-gzip") => {
                Box::new(flate2::write::MultiGzDecoder::new(plain(MAX_INFLATED)))
            }
            Some(b"deflate") => Box::new(flate2::write::ZlibDecoder::new(plain(MAX_INFLATED))),
            #[cfg(feature = "brotli")]
            Some(b"br") => Box::new(brotli_decompressor::DecompressorWriter::new(
                plain(MAX_INFLATED),
                8 << 10,
            )),
            #[cfg(feature = "zstd")]
            Some(b"zstd") if let Ok(state) = zstd::stream::raw::Decoder::new() => Box::new(
                zstd::stream::write::Decoder::with_decoder(plain(MAX_INFLATED), state),
            ),
            Some(_) => Box::new(plain(0)),
        })
    }

    /// Takes the next bytes as they came over the wire, and gives the decoder that has seen them.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Option<&ReplyDecoder> {
        if self
            .0
            .write_all(bytes)
            .and_then(|()| self.0.flush())
            .is_err()
        {
            let mut decoder = self.0.plain().decoder.take();
            decoder
                .iter_mut()
                .for_each(|decoder| decoder.give_up(DecodeError::NotJson));
            self.0 = Box::new(Plain {
                decoder,
                room: usize::MAX,
            });
        }
        self.0.plain().decoder.as_ref()
    }

    pub(super) fn finish(mut self) -> Option<Decoded> {
        self.0.plain().decoder.take().map(ReplyDecoder::finish)
    }
}
