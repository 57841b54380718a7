//! Frames on their way out.

use serde_json::Value;
use smallvec::SmallVec;

use super::codes::response;
use super::header::{Form, ONE_WAY_FLAG, OutgoingHeader, RESPONSE_FLAG, ReturnAddress};
use super::prefix::Prefix;
use super::refusal::Refusal;
use super::{binary, json};
use crate::cli_support::{record_slices, records_len, records_memory};
use crate::{Batch, Records};

/// A body keeps no more unused capacity than this while it waits to be sent.
const MAX_SPARE_LEN: usize = 1024;

/// A reply, or a request that this broker makes.
#[derive(Default)]
#[must_use]
pub struct Frame {
    pub code: i32,
    pub remark: String,
    pub fields: SmallVec<[(&'static str, String); 6]>,
    pub body: Body,
}

/// A frame's body. Records are not copied into it, but stay where the store has them.
pub enum Body {
    Bytes(Vec<u8>),
    Batch(Batch),
    /// A batch whose records are known to be in the page cache, so that `sendfile` does not wait for the disk.
    Cached(Batch),
}

impl Default for Body {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Body {
    /// The body's bytes, in the order in which they are sent.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let record_bytes = self.records().into_iter().flat_map(record_slices);
        self.plain_bytes().into_iter().chain(record_bytes)
    }

    fn plain_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn records(&self) -> Option<&Records> {
        match self {
            Self::Bytes(_) => None,
            Self::Batch(batch) | Self::Cached(batch) => Some(batch.records()),
        }
    }

    /// The bytes that are allocated for the body. Records that are mapped take next to none.
    pub fn memory(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.capacity(),
            Self::Batch(batch) | Self::Cached(batch) => records_memory(batch.records()),
        }
    }

    /// Lets go of what a read from the disk has brought in beside the records, if that is most of the body's memory.
    pub fn compact(&mut self) {
        let len = self.len();
        if self.memory() > 2 * len {
            let mut bytes = Vec::with_capacity(len);
            self.pieces().for_each(|piece| bytes.extend_from_slice(piece));
            *self = Self::Bytes(bytes);
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Batch(batch) | Self::Cached(batch) => records_len(batch.records()),
        }
    }
}

impl Frame {
    pub fn new(code: i32) -> Self {
        Self {
            code,
            ..Self::default()
        }
    }

    pub fn ok() -> Self {
        Self::new(response::SUCCESS)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    pub fn bytes(self, body: impl Into<Vec<u8>>) -> Self {
        let mut bytes = body.into();
        bytes.shrink_to(bytes.len() + MAX_SPARE_LEN);
        Self {
            body: Body::Bytes(bytes),
            ..self
        }
    }

    /// Sets a JSON body. It has no white space, which the Go client cannot parse.
    pub fn json(self, body: &Value) -> Self {
        self.bytes(body.to_string())
    }

    /// About how many bytes the frame keeps allocated.
    pub fn memory(&self) -> usize {
        let values: usize = self.fields.iter().map(|(_, value)| value.len()).sum();
        size_of::<Self>() + self.remark.len() + values + self.body.memory()
    }

    /// Appends the prefix and the header to `out`: those of a reply to `to`, or with `None` those of a one-way request.
    pub fn write_head(&self, to: Option<ReturnAddress>, body_len: usize, out: &mut Vec<u8>) {
        match to {
            Some(to) => write_head(to.form, &self.header(to.opaque, RESPONSE_FLAG), body_len, out),
            None => write_head(Form::Json, &self.header(0, ONE_WAY_FLAG), body_len, out),
        }
    }

    /// Encodes the whole frame as a request. With an `opaque` the request asks for a reply, and otherwise it is one-way.
    pub fn to_request(&self, opaque: Option<i32>) -> Vec<u8> {
        let header = match opaque {
            Some(opaque) => self.header(opaque, 0),
            None => self.header(0, ONE_WAY_FLAG),
        };
        let mut out = Vec::new();
        write_head(Form::Json, &header, self.body.len(), &mut out);
        for piece in self.body.pieces() {
            out.extend(piece);
        }
        out
    }

    fn header(&self, opaque: i32, flag: i32) -> OutgoingHeader<'_> {
        OutgoingHeader {
            code: self.code,
            opaque,
            flag,
            remark: &self.remark,
            fields: &self.fields,
        }
    }
}

fn write_head(form: Form, header: &OutgoingHeader<'_>, body_len: usize, out: &mut Vec<u8>) {
    Prefix::write_with_header(form, body_len, out, |out| match form {
        Form::Json => json::write(header, out),
        Form::Binary => binary::write(header, out),
    });
}

impl From<Refusal> for Frame {
    fn from(Refusal { code, remark }: Refusal) -> Self {
        Self {
            code,
            remark,
            ..Self::default()
        }
    }
}
