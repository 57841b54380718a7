//! The values of terms, and how two of different types compare.

use std::cmp::Ordering;

use super::numerals::{parse_float, parse_integer};

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// A missing property, or a condition that is unknown.
    Null,
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

/// A property that is compared with a number must be one of the same type.
#[derive(Clone, Copy)]
pub enum Number {
    Int(i32),
    Long(i64),
    Float(f64),
}

/// A value cannot be read as the type that it is compared with. That rejects the message, whatever other terms say.
pub struct Mistyped;

impl Number {
    pub fn negated(self) -> Self {
        match self {
            Self::Int(number) => Self::Int(-number),
            Self::Long(number) => Self::Long(-number),
            Self::Float(number) => Self::Float(-number),
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self.as_integer(), other.as_integer()) {
            (Some(one), Some(other)) => one.cmp(&other),
            _ => self.as_float().total_cmp(&other.as_float()),
        }
    }

    fn as_integer(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            Self::Float(_) => None,
        }
    }

    fn as_float(self) -> f64 {
        match self {
            Self::Int(number) => number.into(),
            Self::Long(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    /// Reads `text` as a number of this one's type.
    fn parse_alike(self, text: &str) -> Result<Self, Mistyped> {
        let number = match self {
            Self::Int(_) => parse_integer(text).map(Self::Int),
            Self::Long(_) => parse_integer(text).map(Self::Long),
            Self::Float(_) => parse_float(text).map(Self::Float),
        };
        number.ok_or(Mistyped)
    }
}

impl Value<'_> {
    /// The value of `self = other`.
    pub fn equals(self, other: Value<'_>) -> Result<Option<bool>, Mistyped> {
        Ok(match (self, other) {
            (Value::Null, Value::Null) => Some(true),
            (Value::Null, _) => None,
            (_, Value::Null) => Some(false),
            (Value::Text(one), Value::Text(other)) => Some(one == other),
            _ => self.compare(other)?.map(Ordering::is_eq),
        })
    }

    /// `None` if either value is null. Two texts are compared as numbers.
    pub fn compare(self, other: Value<'_>) -> Result<Option<Ordering>, Mistyped> {
        Ok(Some(match (self, other) {
            (Value::Null, _) | (_, Value::Null) => return Ok(None),
            (Value::Number(one), Value::Number(other)) => one.compare(other),
            (Value::Text(text), Value::Number(number)) => number.parse_alike(text)?.compare(number),
            (Value::Number(number), Value::Text(text)) => number.compare(number.parse_alike(text)?),
            (Value::Text(one), Value::Text(other)) => {
                let as_float = |text| parse_float(text).ok_or(Mistyped);
                as_float(one)?.total_cmp(&as_float(other)?)
            }
            (Value::Boolean(one), Value::Boolean(other)) => one.cmp(&other),
            (Value::Text(text), Value::Boolean(truth)) => text.eq_ignore_ascii_case("true").cmp(&truth),
            (Value::Boolean(_), Value::Text(_)) => return Err(Mistyped),
            (Value::Boolean(_), Value::Number(_)) | (Value::Number(_), Value::Boolean(_)) => Ordering::Less,
        }))
    }
}
