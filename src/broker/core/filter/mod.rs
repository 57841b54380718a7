//! The filters of subscriptions: lists of tags, and SQL92 expressions.

pub mod sql;

use std::sync::Arc;

use super::error::{BrokerError, Result};
use crate::cli_support::with_predicate;
use crate::{GetOptions, Record, TagFilter};
use sql::Selector;

/// Matching a longer list would hold other clients up.
const MAX_TAGS: usize = 1000;
pub const MAX_EXPRESSION_LEN: usize = 256 << 10;
/// About what a filter takes for each tag, beside the tag's text.
const TAG_BYTES: usize = 56;

/// A compiled filter. The default lets every message through.
#[derive(Clone, Default)]
pub struct Filter {
    tags: TagFilter,
    selector: Option<Arc<Selector>>,
    /// About how many bytes the filter takes.
    pub memory: usize,
}

impl Filter {
    /// `options` for a get that returns only what passes this filter.
    pub fn restrict(&self, options: GetOptions) -> GetOptions {
        let Some(selector) = self.selector.clone() else {
            return options.tags(self.tags.clone());
        };
        with_predicate(options, move |record: &Record<'_>| {
            selector.matches(record.properties())
        })
    }

    /// Why the filter is likely not what its author meant, if it is not.
    pub fn warning(&self) -> Option<&str> {
        self.selector.as_ref()?.warning()
    }
}

impl From<TagFilter> for Filter {
    fn from(tags: TagFilter) -> Self {
        Self {
            tags,
            ..Self::default()
        }
    }
}

/// A filter as a client states it.
#[derive(Clone, Copy)]
pub enum Expression<'a> {
    /// `*`, or tags with `||` between them.
    Tags(&'a str),
    Sql92(&'a str),
    /// An expression of a type that has this name, and that RocketMQ lacks too.
    Unknown(&'a str),
}

impl<'a> Expression<'a> {
    /// `kind` is RocketMQ's name for the type of an expression.
    pub fn new(kind: Option<&'a str>, text: &'a str) -> Self {
        match kind {
            None | Some("" | "TAG") => Self::Tags(text),
            Some("SQL92") => Self::Sql92(text),
            Some(other) => Self::Unknown(other),
        }
    }

    pub fn compile(self) -> Result<Filter> {
        let compiled = match self {
            Self::Tags(text) => compile_tags(text),
            Self::Sql92(text) => compile_sql(text),
            Self::Unknown(kind) => Err(format!("a filter's type is TAG or SQL92, and not {kind:.40?}")),
        };
        compiled.map_err(|reason| BrokerError::InvalidFilter { reason })
    }
}

fn compile_tags(text: &str) -> Result<Filter, String> {
    if matches!(text, "" | "*") {
        return Ok(Filter::default());
    }
    let tag_count = text.split("||").take(MAX_TAGS + 1).count();
    if text.len() > MAX_EXPRESSION_LEN || tag_count > MAX_TAGS {
        return Err(format!(
            "a subscription has up to {MAX_TAGS} tags, and up to {MAX_EXPRESSION_LEN} bytes"
        ));
    }
    Ok(Filter {
        tags: TagFilter::parse(text),
        selector: None,
        memory: text.len() + TAG_BYTES * tag_count,
    })
}

fn compile_sql(text: &str) -> Result<Filter, String> {
    let selector =
        Selector::parse(text).map_err(|cause| format!("the SQL92 filter {text:.100?} is refused: {cause}"))?;
    Ok(Filter {
        tags: TagFilter::default(),
        memory: selector.memory(),
        selector: Some(Arc::new(selector)),
    })
}
