//! Compresses and decompresses bodies as RocketMQ's clients do. A message's system flag names the codec.

use std::borrow::Cow;

use super::draft::too_large;
use super::record::Record;
use crate::error::{Error, Result};
use crate::message::{Compression, Message};

/// The bit of the system flag that marks a compressed body.
pub const COMPRESSED: i32 = 0x1;
/// The bits of the system flag that have the codec's number.
const CODEC_MASK: i32 = 0x700;
const CODEC_SHIFT: u32 = 8;
/// The bits of the system flag that say whether and how the body is compressed.
pub const COMPRESSION_BITS: i32 = COMPRESSED | CODEC_MASK;

/// Compresses the body of a message that asks for compression. Returns `None` if the body is to be stored as it is:
/// no codec is set, or the body is empty or already compressed.
pub(crate) fn compressed_body(message: &Message<'_>) -> Result<Option<Vec<u8>>> {
    let Some(codec) = message.fields.compression else {
        return Ok(None);
    };
    if message.body.is_empty() || message.fields.sys_flag & COMPRESSED != 0 {
        return Ok(None);
    }
    match codecs::compress(codec, message.body) {
        Ok(body) => Ok(Some(body)),
        Err(cause) => Err(Error::Codec {
            reason: format!("cannot compress a body with {codec:?}: {cause}"),
        }),
    }
}

/// Returns `message` as it is to be stored. `compressed` is the result of [`compressed_body`]: if there is one, it
/// replaces the body, and the system flag names the codec.
pub(crate) fn with_body<'a>(message: &Message<'a>, compressed: Option<&'a [u8]>) -> Message<'a> {
    let mut stored = message.clone();
    stored.fields.compression = None;
    if let (Some(codec), Some(body)) = (message.fields.compression, compressed) {
        let codec_number = match codec {
            Compression::Lz4 => 1,
            Compression::Zstd => 2,
            Compression::Zlib => 3,
        };
        stored.body = body;
        stored.fields.sys_flag &= !CODEC_MASK;
        stored.fields.sys_flag |= (codec_number << CODEC_SHIFT) | COMPRESSED;
    }
    stored
}

impl<'a> Record<'a> {
    /// Whether the system flag says that the body is compressed.
    pub fn is_compressed(&self) -> bool {
        self.sys_flag() & COMPRESSED != 0
    }

    /// The body as the producer made it. A body that is not compressed is borrowed, whatever its size.
    ///
    /// # Errors
    /// [`Error::TooLarge`] as soon as the decompressed body exceeds `max_bytes`; [`Error::Codec`] if the body is not
    /// what its flag says, or the `compression` feature is off.
    pub fn decompressed_body(&self, max_bytes: usize) -> Result<Cow<'a, [u8]>> {
        if !self.is_compressed() {
            return Ok(Cow::Borrowed(self.body()));
        }
        let codec_error = |cause: String| Error::Codec {
            reason: format!(
                "cannot decompress the body at log offset {}: {cause}",
                self.log_offset()
            ),
        };
        let codec = match (self.sys_flag() & CODEC_MASK) >> CODEC_SHIFT {
            0 | 3 => Compression::Zlib,
            1 => Compression::Lz4,
            2 => Compression::Zstd,
            other => return Err(codec_error(format!("codec {other} is unknown"))),
        };
        // One byte more than the limit is enough to tell that the body is too large.
        let limit = (max_bytes as u64).saturating_add(1);
        let body = codecs::decompress(codec, self.body(), limit)
            .map_err(|cause| codec_error(format!("{codec:?}: {cause}")))?;
        if body.len() > max_bytes {
            return Err(too_large(
                "start of the decompressed body",
                body.len(),
                max_bytes,
                "the reader's",
            ));
        }
        Ok(Cow::Owned(body))
    }
}

#[cfg(feature = "compression")]
mod codecs {
    use std::io::{self, Read, Write};

    use super::Compression;

    /// The default compression level of RocketMQ's producers.
    const LEVEL: u32 = 5;

    pub fn compress(codec: Compression, body: &[u8]) -> io::Result<Vec<u8>> {
        match codec {
            Compression::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(LEVEL));
                encoder.write_all(body)?;
                encoder.finish()
            }
            Compression::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(body)?;
                Ok(encoder.finish()?)
            }
            Compression::Zstd => zstd::bulk::compress(body, LEVEL as i32),
        }
    }

    /// Decompresses `stored`, and stops after `limit` bytes of output.
    pub fn decompress(codec: Compression, stored: &[u8], limit: u64) -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read> = match codec {
            Compression::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        };
        let mut body = Vec::new();
        decoder.take(limit).read_to_end(&mut body)?;
        Ok(body)
    }
}

#[cfg(not(feature = "compression"))]
mod codecs {
    use std::io;

    use super::Compression;

    pub fn compress(_codec: Compression, _body: &[u8]) -> io::Result<Vec<u8>> {
        Err(feature_is_off())
    }

    pub fn decompress(_codec: Compression, _stored: &[u8], _limit: u64) -> io::Result<Vec<u8>> {
        Err(feature_is_off())
    }

    fn feature_is_off() -> io::Error {
        io::Error::other("mqstore was built without its `compression` feature")
    }
}
