//! Protocol buffers by field number, so that the tests share no schema with the broker.

use std::time::Duration;

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// An encoded message, or the bytes of a text field.
#[derive(Clone, Debug, Default)]
pub struct Proto(pub Vec<u8>);

enum Field {
    Number(u64),
    Bytes(Proto),
}

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A message that has one field.
pub fn proto(field: u32, value: impl AsRef<[u8]>) -> Proto {
    Proto::default().with(field, value)
}

/// A `Resource`, which names a topic or a group.
pub fn resource(name: &str) -> Proto {
    proto(2, name)
}

/// A `Duration`, or a `Timestamp` by its time since 1970.
pub fn period(time: Duration) -> Proto {
    let seconds = Proto::default().with_number(1, time.as_secs());
    seconds.with_number(2, time.subsec_nanos().into())
}

impl Proto {
    pub fn with(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    pub fn with_number(mut self, field: u32, value: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    fn values(&self, field: u32) -> Vec<Field> {
        let mut rest = self.0.as_slice();
        let mut values = Vec::new();
        while !rest.is_empty() {
            let (number, wire_type) = decode_key(&mut rest).unwrap();
            let value = match wire_type {
                WireType::Varint => Field::Number(decode_varint(&mut rest).unwrap()),
                WireType::ThirtyTwoBit => Field::Bytes(Proto(rest.split_off(..4).unwrap().to_vec())),
                _ => {
                    let len = decode_varint(&mut rest).unwrap() as usize;
                    Field::Bytes(Proto(rest.split_off(..len).unwrap().to_vec()))
                }
            };
            values.extend((number == field).then_some(value));
        }
        values
    }

    /// Every value of a repeated field.
    pub fn all(&self, field: u32) -> Vec<Self> {
        let to_bytes = |value| match value {
            Field::Bytes(bytes) => bytes,
            Field::Number(_) => panic!("field {field} is a number"),
        };
        self.values(field).into_iter().map(to_bytes).collect()
    }

    pub fn at(&self, field: u32) -> Self {
        self.all(field).pop().unwrap_or_default()
    }

    pub fn text(&self, field: u32) -> String {
        String::from_utf8(self.at(field).0).unwrap()
    }

    pub fn number(&self, field: u32) -> u64 {
        match self.values(field).pop() {
            Some(Field::Number(number)) => number,
            Some(Field::Bytes(_)) => panic!("field {field} is no number"),
            None => 0,
        }
    }

    /// The code of a response's status.
    pub fn code(&self) -> u64 {
        self.at(1).number(1)
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.has_status(20000, "");
        self
    }

    #[track_caller]
    pub fn has_status(&self, code: u64, words: &str) {
        let text = self.at(1).text(2);
        assert!(self.code() == code && text.contains(words), "{}: {text}", self.code());
    }
}
