//! Bodies compressed as RocketMQ's clients do it: the system flag names the codec.

use std::borrow::Cow;

use super::record::Record;
use crate::error::{Error, Result};
use crate::message::{Compression, Message};

const COMPRESSED: i32 = 0x1;
const CODEC_MASK: i32 = 0x700;

/// The body that a put is to store in place of the message's own, if any.
pub(crate) fn compressed_body(message: &Message<'_>) -> Result<Option<Vec<u8>>> {
    let is_plain = !message.body.is_empty() && message.fields.sys_flag & COMPRESSED == 0;
    let Some(codec) = message.fields.compression.filter(|_| is_plain) else { return Ok(None) };
    let failed = |cause| Error::Codec { reason: format!("cannot compress a body with {codec:?}: {cause}") };
    codecs::compress(codec, message.body).map(Some).map_err(failed)
}

/// `message` as it is stored, given what [`compressed_body`] made of it.
pub(crate) fn with_body<'a>(message: &Message<'a>, compressed: Option<&'a [u8]>) -> Message<'a> {
    let mut stored = message.clone();
    if let (Some(codec), Some(body)) = (stored.fields.compression.take(), compressed) {
        let bits = match codec {
            Compression::Lz4 => 0x100,
            Compression::Zstd => 0x200,
            Compression::Zlib => 0x300,
        };
        (stored.body, stored.fields.sys_flag) = (body, stored.fields.sys_flag & !CODEC_MASK | bits | COMPRESSED);
    }
    stored
}

impl<'a> Record<'a> {
    /// Whether the system flag says that the body is compressed.
    pub fn is_compressed(&self) -> bool {
        self.sys_flag() & COMPRESSED != 0
    }

    /// The body as the producer made it. One that is not compressed is borrowed, whatever its size.
    ///
    /// # Errors
    /// [`Error::TooLarge`] as soon as it grows beyond `most_bytes`; [`Error::Codec`] if it is not
    /// what its flag says, or the `compression` feature is off.
    pub fn decompressed_body(&self, most_bytes: usize) -> Result<Cow<'a, [u8]>> {
        let failed = |cause: String| Error::Codec {
            reason: format!("cannot decompress the body at log offset {}: {cause}", self.log_offset()),
        };
        let codec = match (self.sys_flag() & CODEC_MASK) >> 8 {
            _ if !self.is_compressed() => return Ok(Cow::Borrowed(self.body())),
            0 | 3 => Compression::Zlib,
            1 => Compression::Lz4,
            2 => Compression::Zstd,
            other => return Err(failed(format!("codec {other} is unknown"))),
        };
        let body = codecs::decompress(codec, self.body(), (most_bytes as u64).saturating_add(1));
        match body.map_err(|cause| failed(format!("{codec:?}: {cause}")))? {
            body if body.len() > most_bytes => {
                Err(super::draft::too_large("start of the decompressed body", body.len(), most_bytes, "the reader's"))
            }
            body => Ok(Cow::Owned(body)),
        }
    }
}

#[cfg(feature = "compression")]
mod codecs {
    use std::io::{self, Read, Write};

    use super::Compression;

    /// What RocketMQ's producers use by default.
    const LEVEL: u32 = 5;

    pub fn compress(codec: Compression, body: &[u8]) -> io::Result<Vec<u8>> {
        match codec {
            Compression::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(LEVEL));
                encoder.write_all(body).and_then(|()| encoder.finish())
            }
            Compression::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(body).and_then(|()| Ok(encoder.finish()?))
            }
            Compression::Zstd => zstd::bulk::compress(body, LEVEL as i32),
        }
    }

    /// At most the first `limit` bytes.
    pub fn decompress(codec: Compression, stored: &[u8], limit: u64) -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read> = match codec {
            Compression::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        };
        let mut body = Vec::new();
        decoder.take(limit).read_to_end(&mut body).map(|_| body)
    }
}

#[cfg(not(feature = "compression"))]
mod codecs {
    use std::io;

    use super::Compression;

    pub fn compress(_codec: Compression, _body: &[u8]) -> io::Result<Vec<u8>> {
        Err(io::Error::other("mqstore was built without its `compression` feature"))
    }

    pub fn decompress(codec: Compression, stored: &[u8], _limit: u64) -> io::Result<Vec<u8>> {
        compress(codec, stored)
    }
}
