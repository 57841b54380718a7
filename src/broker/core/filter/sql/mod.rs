//! SQL92 filters over a message's properties, with RocketMQ's grammar and its three-valued logic.

mod lexer;
mod numerals;
mod parser;
mod term;
#[cfg(test)]
mod tests;
mod value;

use smallvec::{SmallVec, smallvec};

use parser::Parsed;
use term::Term;
use value::Value;

const MAX_LEN: usize = 32 << 10;
/// About what a selector takes for each token of its expression, beside the token's text.
const TOKEN_BYTES: usize = 96;

/// A parsed SQL92 expression.
pub struct Selector {
    condition: Term,
    /// The properties that the condition names, sorted by name.
    properties: Vec<NamedProperty>,
    warning: Option<String>,
    memory: usize,
}

struct NamedProperty {
    name: Box<str>,
    /// The number by which a [`Term::Property`] refers to it.
    slot: usize,
}

impl Selector {
    /// An error says what is wrong with the expression, and where.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LEN {
            return Err(format!("it has more than {MAX_LEN} bytes"));
        }
        let parsed = parser::parse(text)?;
        let to_property = |(name, slot): (&&str, &usize)| NamedProperty {
            name: (*name).into(),
            slot: *slot,
        };
        Ok(Self {
            properties: parsed.slots.iter().map(to_property).collect(),
            warning: warning_about(&parsed),
            memory: text.len() + TOKEN_BYTES * parsed.token_count,
            condition: parsed.condition,
        })
    }

    /// Whether the condition is true of a message with these properties. Of two with one name, the last counts.
    pub fn matches<'a>(&self, properties: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let mut values: SmallVec<[Option<&str>; 8]> = smallvec![None; self.properties.len()];
        for (name, value) in properties {
            if let Ok(index) = self.properties.binary_search_by_key(&name, |property| &property.name) {
                values[self.properties[index].slot] = Some(value);
            }
        }
        matches!(self.condition.evaluate(&values), Ok(Value::Boolean(true)))
    }

    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// About how many bytes the selector takes.
    pub fn memory(&self) -> usize {
        self.memory
    }
}

fn warning_about(parsed: &Parsed<'_>) -> Option<String> {
    let ignored = parsed.ignored_text;
    match (parsed.condition.can_be(true), ignored.is_empty()) {
        (true, true) => None,
        (true, false) => Some(format!("has an end that is ignored, as in RocketMQ: {ignored:.40?}")),
        (false, true) => Some("can never match a message".to_owned()),
        (false, false) => Some(format!(
            "can never match a message, since its end is ignored, as in RocketMQ: {ignored:.40?}"
        )),
    }
}
