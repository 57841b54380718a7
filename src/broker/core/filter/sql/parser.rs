//! The grammar. From the loosest binding on: `OR`; `AND`; `=`, `<>` and `IS`; the other comparisons; `+`, `-` and `NOT`.
//!
//! As in RocketMQ, parsing ends without an error at the first token that cannot continue a whole condition.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::lexer::{Token, skip_blanks, split_token};
use super::term::{Bound, Search, Term};
use super::value::Number;

/// The most parentheses and signs around one term.
const MAX_DEPTH: usize = 64;
/// The most property names and literals, beside the texts of an `IN`, and the most comparisons.
const MAX_OPERANDS: usize = 512;
const MAX_COMPARISONS: usize = 256;

/// An error says what is wrong, and where.
type Result<T> = std::result::Result<T, String>;

pub struct Parsed<'a> {
    pub condition: Term,
    /// The slot of each property that the condition names.
    pub slots: BTreeMap<&'a str, usize>,
    pub token_count: usize,
    /// The text behind the condition.
    pub ignored_text: &'a str,
}

pub fn parse(text: &str) -> Result<Parsed<'_>> {
    let mut parser = Parser {
        token: Token::End,
        from_token: text,
        after_token: text,
        slots: BTreeMap::new(),
        token_count: 0,
        operand_count: 0,
        comparison_count: 0,
        depth: 0,
    };
    parser.advance()?;
    let term = parser.disjunction()?;
    Ok(Parsed {
        condition: parser.to_condition(term)?,
        slots: parser.slots,
        token_count: parser.token_count,
        ignored_text: parser.from_token,
    })
}

struct Parser<'a> {
    /// The next token, with the text from its start on and the text behind it.
    token: Token<'a>,
    from_token: &'a str,
    after_token: &'a str,
    slots: BTreeMap<&'a str, usize>,
    token_count: usize,
    operand_count: usize,
    comparison_count: usize,
    depth: usize,
}

impl Parser<'_> {
    fn advance(&mut self) -> Result<()> {
        self.from_token = skip_blanks(self.after_token);
        let Some((token, rest)) = split_token(self.from_token) else {
            return Err(self.error(match self.from_token.as_bytes() {
                [b'!', b'=', ..] => "\"not equal\" is written <>",
                [b'"', ..] => "a text stands in single quotes",
                [b'\'', ..] => "a text has no closing quote",
                _ => "a character is not part of the language",
            }));
        };
        self.token = token;
        self.after_token = rest;
        self.token_count += 1;
        Ok(())
    }

    fn error(&self, fault: &str) -> String {
        match self.from_token {
            "" => format!("{fault}, at the end"),
            rest => format!("{fault}, before {rest:.30?}"),
        }
    }

    /// Moves past `symbol` if that is the next token, and returns whether it was.
    fn take(&mut self, symbol: &'static str) -> Result<bool> {
        let is_next = self.token == Token::Symbol(symbol);
        if is_next {
            self.advance()?;
        }
        Ok(is_next)
    }

    fn expect(&mut self, symbol: &'static str) -> Result<()> {
        if !self.take(symbol)? {
            return Err(self.error(&format!("{symbol} is missing")));
        }
        Ok(())
    }

    fn to_condition(&self, term: Term) -> Result<Term> {
        match term {
            Term::Property(slot) => Ok(Term::Bare(slot)),
            term if term.is_condition() => Ok(term),
            _ => Err(self.error("a number or a text is no condition")),
        }
    }

    fn disjunction(&mut self) -> Result<Term> {
        self.series("OR", Self::conjunction, Term::Any)
    }

    fn conjunction(&mut self) -> Result<Term> {
        self.series("AND", Self::equality, Term::All)
    }

    /// Parses one `part`, or several with `keyword` between them, which `join` makes one term.
    fn series(
        &mut self,
        keyword: &'static str,
        part: fn(&mut Self) -> Result<Term>,
        join: fn(Vec<Term>) -> Term,
    ) -> Result<Term> {
        let first = part(self)?;
        if self.token != Token::Symbol(keyword) {
            return Ok(first);
        }
        let mut conditions = vec![self.to_condition(first)?];
        while self.take(keyword)? {
            let next = part(self)?;
            conditions.push(self.to_condition(next)?);
        }
        Ok(join(conditions))
    }

    fn equality(&mut self) -> Result<Term> {
        let mut term = self.comparison()?;
        while let Token::Symbol(operator @ ("=" | "<>" | "IS")) = self.token {
            self.count_comparison()?;
            self.advance()?;
            term = if operator == "IS" {
                let is_negated = self.take("NOT")?;
                self.expect("NULL")?;
                negated_if(is_negated, Term::IsNull(Box::new(term)))
            } else {
                negated_if(operator == "<>", self.equal_to_next(term)?)
            };
        }
        Ok(term)
    }

    fn equal_to_next(&mut self, left: Term) -> Result<Term> {
        let right = self.comparison()?;
        match (&left, &right) {
            (Term::Truth(None), _) | (_, Term::Truth(None)) => Err(self.error("NULL is tested with IS NULL")),
            (Term::Truth(_), Term::Number(_) | Term::Text(_)) => {
                Err(self.error("TRUE and FALSE cannot equal a number or a text"))
            }
            _ => Ok(Term::Equal(Box::new(left), Box::new(right))),
        }
    }

    fn comparison(&mut self) -> Result<Term> {
        let mut term = self.signed()?;
        loop {
            let is_negated = self.take("NOT")?;
            term = match self.token {
                Token::Symbol(">") if !is_negated => self.bounded(term, Ordering::is_gt)?,
                Token::Symbol(">=") if !is_negated => self.bounded(term, Ordering::is_ge)?,
                Token::Symbol("<") if !is_negated => self.bounded(term, Ordering::is_lt)?,
                Token::Symbol("<=") if !is_negated => self.bounded(term, Ordering::is_le)?,
                Token::Symbol("BETWEEN") => negated_if(is_negated, self.between(term, is_negated)?),
                Token::Symbol("IN") => negated_if(is_negated, self.listed(&term)?),
                Token::Symbol("CONTAINS") => self.search(term, is_negated, |all, part| all.contains(part))?,
                Token::Symbol("STARTSWITH") => self.search(term, is_negated, |all, part| all.starts_with(part))?,
                Token::Symbol("ENDSWITH") => self.search(term, is_negated, |all, part| all.ends_with(part))?,
                _ if is_negated => return Err(self.error("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH is missing")),
                _ => return Ok(term),
            };
            self.count_comparison()?;
        }
    }

    fn count_comparison(&mut self) -> Result<()> {
        self.comparison_count += 1;
        if self.comparison_count > MAX_COMPARISONS {
            return Err(format!("it has more than {MAX_COMPARISONS} comparisons"));
        }
        Ok(())
    }

    fn to_ordered(&self, term: Term) -> Result<Term> {
        if term.is_condition() || matches!(term, Term::Text(_)) {
            return Err(
                self.error("only numbers and properties are greater or less, and a negation is written NOT (a > 1)")
            );
        }
        Ok(term)
    }

    /// Parses the limit behind the next token.
    fn bound(&mut self, allows: fn(Ordering) -> bool) -> Result<Bound> {
        self.advance()?;
        let limit = self.signed()?;
        Ok(Bound {
            allows,
            limit: self.to_ordered(limit)?,
        })
    }

    fn bounded(&mut self, subject: Term, allows: fn(Ordering) -> bool) -> Result<Term> {
        Ok(Term::Bounded {
            subject: Box::new(self.to_ordered(subject)?),
            bounds: vec![self.bound(allows)?],
        })
    }

    fn between(&mut self, subject: Term, may_be_reversed: bool) -> Result<Term> {
        let subject = Box::new(self.to_ordered(subject)?);
        let low = self.bound(Ordering::is_ge)?;
        if self.token != Token::Symbol("AND") {
            return Err(self.error("AND is missing"));
        }
        let high = self.bound(Ordering::is_le)?;
        if let (Term::Number(low), Term::Number(high)) = (&low.limit, &high.limit)
            && low.compare(*high).is_gt()
            && !may_be_reversed
        {
            return Err(self.error("the bounds of BETWEEN are reversed"));
        }
        let bounds = vec![low, high];
        Ok(Term::Bounded { subject, bounds })
    }

    fn listed(&mut self, subject: &Term) -> Result<Term> {
        let Term::Property(slot) = *subject else {
            return Err(self.error("only a property can be IN a list"));
        };
        self.expect("IN")?;
        self.expect("(")?;
        let mut sorted_texts = vec![self.text()?];
        while self.take(",")? {
            sorted_texts.push(self.text()?);
        }
        self.expect(")")?;
        sorted_texts.sort();
        Ok(Term::In { slot, sorted_texts })
    }

    fn search(&mut self, subject: Term, is_negated: bool, finds: fn(&str, &str) -> bool) -> Result<Term> {
        self.advance()?;
        Ok(Term::Search(Box::new(Search {
            subject,
            finds,
            text: self.text()?,
            is_negated,
        })))
    }

    fn text(&mut self) -> Result<Box<str>> {
        let Token::Text(quoted) = self.token else {
            return Err(self.error("a text in single quotes is missing"));
        };
        self.advance()?;
        Ok(unquote(quoted))
    }

    /// Parses an operand or a term in parentheses, with any signs before it.
    fn signed(&mut self) -> Result<Term> {
        let Token::Symbol(opening @ ("+" | "-" | "NOT" | "(")) = self.token else {
            return self.operand();
        };
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} levels deep"));
        }
        self.advance()?;
        let term = match opening {
            "+" => self.signed()?,
            "-" => Term::Negative(Box::new(self.signed()?)),
            "NOT" => {
                let negated = self.signed()?;
                Term::Not(Box::new(self.to_condition(negated)?))
            }
            _ => {
                let inner = self.disjunction()?;
                self.expect(")")?;
                inner
            }
        };
        self.depth -= 1;
        Ok(term)
    }

    fn operand(&mut self) -> Result<Term> {
        self.operand_count += 1;
        if self.operand_count > MAX_OPERANDS {
            return Err(format!("it has more than {MAX_OPERANDS} names and literals"));
        }
        let out_of_range = || self.error("a number is out of range");
        let term = match self.token {
            Token::Symbol("TRUE") => Term::Truth(Some(true)),
            Token::Symbol("FALSE") => Term::Truth(Some(false)),
            Token::Symbol("NULL") => Term::Truth(None),
            Token::Text(quoted) => Term::Text(unquote(quoted)),
            Token::Integer(digits) => {
                let number: i64 = digits.parse().map_err(|_| out_of_range())?;
                Term::Number(number.try_into().map_or(Number::Long(number), Number::Int))
            }
            Token::Float(digits) => {
                let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
                Term::Number(Number::Float(number.ok_or_else(out_of_range)?))
            }
            Token::Name(name) => {
                let next_slot = self.slots.len();
                Term::Property(*self.slots.entry(name).or_insert(next_slot))
            }
            Token::Symbol(_) | Token::End => return Err(self.error("a property or a value is missing")),
        };
        self.advance()?;
        Ok(term)
    }
}

fn negated_if(is_negated: bool, condition: Term) -> Term {
    if is_negated {
        Term::Not(Box::new(condition))
    } else {
        condition
    }
}

fn unquote(quoted: &str) -> Box<str> {
    quoted.replace("''", "'").into()
}
