//! The first bytes of a frame: the length of the rest in 4 bytes, the header's form in 1, and the header's length in 3.

use super::header::Form;

pub const PREFIX_LEN: usize = 8;
/// A header has room for the longest property list, with every byte escaped.
pub const MAX_HEADER_LEN: usize = 256 << 10;
/// The length that a frame states leaves out these first bytes, which state it.
const LENGTH_FIELD_LEN: usize = 4;

#[derive(Clone, Copy)]
pub struct Prefix {
    pub(super) form: Form,
    /// Where the body starts in the frame.
    pub header_end: usize,
    /// The length of the whole frame, with its prefix.
    pub frame_len: usize,
}

impl Prefix {
    /// An error says what is wrong with the sender, which it calls "it".
    #[inline]
    pub fn parse(bytes: &[u8; PREFIX_LEN]) -> Result<Self, String> {
        let form = form_of(bytes)?;
        let stated_len = u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize;
        let header_len = u32::from_be_bytes([0, bytes[5], bytes[6], bytes[7]]) as usize;
        let frame_len = stated_len.saturating_add(LENGTH_FIELD_LEN);
        let header_end = PREFIX_LEN + header_len;
        if header_len == 0 {
            return Err(
                "it sent no header; is it speaking gRPC, or a replica whose haMasterAddress names this port?"
                    .to_owned(),
            );
        }
        if header_end > frame_len || header_len > MAX_HEADER_LEN {
            return Err(format!(
                "a header of {header_len} bytes is longer than its frame, or than {MAX_HEADER_LEN}"
            ));
        }
        Ok(Self {
            form,
            header_end,
            frame_len,
        })
    }

    /// Appends a prefix to `out`, and then the header that `write_header` appends.
    #[inline]
    pub(super) fn write_with_header(
        form: Form,
        body_len: usize,
        out: &mut Vec<u8>,
        write_header: impl FnOnce(&mut Vec<u8>),
    ) {
        let frame_start = out.len();
        out.extend([0; PREFIX_LEN]);
        let header_start = out.len();
        write_header(out);
        let prefix = Self::encode(form, out.len() - header_start, body_len);
        out[frame_start..header_start].copy_from_slice(&prefix);
    }

    #[inline]
    fn encode(form: Form, header_len: usize, body_len: usize) -> [u8; PREFIX_LEN] {
        let stated_len = (PREFIX_LEN - LENGTH_FIELD_LEN + header_len + body_len) as u32;
        let form_and_header_len = (form as u32) << 24 | header_len as u32;
        let mut bytes = [0; PREFIX_LEN];
        bytes[..LENGTH_FIELD_LEN].copy_from_slice(&stated_len.to_be_bytes());
        bytes[LENGTH_FIELD_LEN..].copy_from_slice(&form_and_header_len.to_be_bytes());
        bytes
    }
}

fn form_of(bytes: &[u8; PREFIX_LEN]) -> Result<Form, &'static str> {
    match bytes {
        [b'P', b'R', b'I', b' ', ..] => Err("it speaks gRPC, and only Remoting is served"),
        [0x16, 0x03, ..] => Err("it speaks TLS, which is not served"),
        [_, _, _, _, 0, ..] => Ok(Form::Json),
        [_, _, _, _, 1, ..] => Ok(Form::Binary),
        _ => Err("it does not speak RocketMQ's Remoting protocol"),
    }
}
