//! The tree of an expression, and its value for a message.

use std::cmp::Ordering;

use super::value::{Mistyped, Number, Value};

pub enum Term {
    Number(Number),
    Text(Box<str>),
    /// The literal `TRUE` or `FALSE`. `None` stands for `NULL`.
    Truth(Option<bool>),
    /// The property in this slot of the message's values.
    Property(usize),
    Negative(Box<Term>),
    /// A property that stands where a condition must. It is false if the message has it, and otherwise unknown.
    Bare(usize),
    Not(Box<Term>),
    All(Vec<Term>),
    Any(Vec<Term>),
    IsNull(Box<Term>),
    Equal(Box<Term>, Box<Term>),
    /// The subject is within every bound.
    Bounded {
        subject: Box<Term>,
        bounds: Vec<Bound>,
    },
    /// The property in `slot` is one of `sorted_texts`.
    In {
        slot: usize,
        sorted_texts: Vec<Box<str>>,
    },
    Search(Box<Search>),
}

pub struct Bound {
    /// Whether a subject that compares so with the limit is within the bound.
    pub allows: fn(Ordering) -> bool,
    pub limit: Term,
}

/// `CONTAINS`, `STARTSWITH` or `ENDSWITH`. Even with `NOT` it is false of a missing property, and for an empty text.
pub struct Search {
    pub subject: Term,
    pub finds: fn(&str, &str) -> bool,
    pub text: Box<str>,
    pub is_negated: bool,
}

/// A message's values of the properties that an expression names, by slot.
type Properties<'a> = [Option<&'a str>];

/// True, false, or with `None` unknown.
type Truth = Result<Option<bool>, Mistyped>;

impl Term {
    pub fn is_literal(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Text(_) | Self::Truth(_))
    }

    pub fn is_condition(&self) -> bool {
        !matches!(
            self,
            Self::Number(_) | Self::Text(_) | Self::Property(_) | Self::Negative(_)
        )
    }

    pub fn evaluate<'a>(&'a self, properties: &Properties<'a>) -> Result<Value<'a>, Mistyped> {
        Ok(match self {
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(slot) => properties[*slot].map_or(Value::Null, Value::Text),
            Self::Negative(term) => match term.evaluate(properties)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            condition => condition.truth(properties)?.map_or(Value::Null, Value::Boolean),
        })
    }

    fn truth<'a>(&'a self, properties: &Properties<'a>) -> Truth {
        let truth_of = |term: &'a Term| term.truth(properties);
        Ok(match self {
            Self::Truth(truth) => *truth,
            Self::Bare(slot) => properties[*slot].map(|_| false),
            Self::Not(term) => truth_of(term)?.map(|truth| !truth),
            Self::All(terms) => first_to_be(false, terms.iter().map(truth_of))?,
            Self::Any(terms) => first_to_be(true, terms.iter().map(truth_of))?,
            Self::IsNull(term) => Some(matches!(term.evaluate(properties)?, Value::Null)),
            Self::Equal(left, right) => left.evaluate(properties)?.equals(right.evaluate(properties)?)?,
            Self::Bounded { subject, bounds } => match subject.evaluate(properties)? {
                Value::Null => None,
                value => first_to_be(false, bounds.iter().map(|bound| bound.admits(value, properties)))?,
            },
            Self::In { slot, sorted_texts } => {
                let is_listed = |value| sorted_texts.binary_search_by_key(&value, |text| &**text).is_ok();
                properties[*slot].map(is_listed)
            }
            Self::Search(search) => Some(search.holds(properties)?),
            Self::Number(_) | Self::Text(_) | Self::Property(_) | Self::Negative(_) => None,
        })
    }

    /// Returns false only if no message can give this condition the value `wanted`.
    pub fn can_be(&self, wanted: bool) -> bool {
        match self {
            Self::Truth(truth) => *truth == Some(wanted),
            Self::Bare(_) => !wanted,
            Self::Not(term) => term.can_be(!wanted),
            Self::All(terms) | Self::Any(terms) => {
                let needs_every_term = matches!(self, Self::All(_)) == wanted;
                if needs_every_term {
                    terms.iter().all(|term| term.can_be(wanted))
                } else {
                    terms.iter().any(|term| term.can_be(wanted))
                }
            }
            // `NOT a = 2` compares the condition `NOT a` with 2.
            Self::Equal(left, right) if left.is_condition() && right.is_literal() && !right.is_condition() => !wanted,
            Self::Search(search) if search.text.is_empty() => !wanted,
            _ => true,
        }
    }
}

/// `decisive` as soon as one of `truths` is that, as true decides an `OR`. Otherwise its opposite, unless one is unknown.
fn first_to_be(decisive: bool, truths: impl Iterator<Item = Truth>) -> Truth {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

impl Bound {
    fn admits<'a>(&'a self, subject: Value<'_>, properties: &Properties<'a>) -> Truth {
        let order = subject.compare(self.limit.evaluate(properties)?)?;
        Ok(order.map(self.allows))
    }
}

impl Search {
    fn holds<'a>(&'a self, properties: &Properties<'a>) -> Result<bool, Mistyped> {
        if self.text.is_empty() {
            return Ok(false);
        }
        Ok(match self.subject.evaluate(properties)? {
            Value::Text(subject) => (self.finds)(subject, &self.text) != self.is_negated,
            _ => false,
        })
    }
}
