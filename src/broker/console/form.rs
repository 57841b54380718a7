//! The fields of a form or of a link.

use std::str::FromStr;

use crate::broker::core::error::{BrokerError, Result};

const MAX_FIELDS: usize = 16;

pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().take(MAX_FIELDS).collect())
    }

    pub fn fields(&self) -> &[(String, String)] {
        &self.0
    }

    /// A field as it was typed. One that is missing is empty.
    pub fn raw(&self, name: &str) -> &str {
        let found = self.0.iter().find(|(other, _)| other == name);
        found.map_or("", |(_, value)| value)
    }

    /// A field without the spaces around it.
    pub fn text(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<T> {
        self.parsed(name, |text| {
            text.parse().map_err(|_| "expected a whole number".to_owned())
        })
    }

    pub fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T> {
        parse(self.text(name)).map_err(|expected| BrokerError::invalid_request(format!("{name}: {expected}")))
    }
}

/// A link to one of the console's pages.
pub fn link(path: &str, fields: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish();
    format!("{path}?{query}")
}
