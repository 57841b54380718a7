//! Runs the decoders of Remoting's frames and the SQL92 filters on arbitrary input, for fuzzing and for comparisons.

use std::hint::black_box;

use super::core::filter::sql::Selector;
use super::remoting::wire::{Prefix, Request};

/// Decodes the prefix and the header that `bytes` start with, and returns whether they are a request's.
pub fn decode_remoting_frame(bytes: &[u8]) -> bool {
    let Some(Ok(prefix)) = bytes.first_chunk().map(Prefix::parse) else {
        return false;
    };
    if bytes.len() < prefix.header_end {
        return false;
    }
    let frame = &bytes[..bytes.len().min(prefix.frame_len)];
    let Ok(request) = Request::parse(prefix, frame) else {
        return false;
    };
    black_box(request.return_address());
    black_box(request.number::<i64>("queueOffset").is_ok());
    black_box(request.to_owned().size());
    true
}

/// What an SQL92 filter makes of some messages.
#[derive(Debug)]
pub struct Sql92Outcome {
    /// For each message, whether it passes.
    pub matches: Vec<bool>,
    /// Whether the broker would warn that no message can pass.
    pub can_never_match: bool,
}

/// Applies an expression to messages, of which each is given as its properties.
///
/// # Errors
/// Why the expression is refused.
pub fn evaluate_sql92(expression: &str, messages: &[Vec<(&str, &str)>]) -> Result<Sql92Outcome, String> {
    let selector = Selector::parse(expression)?;
    let passes = |properties: &Vec<(&str, &str)>| selector.matches(properties.iter().copied());
    Ok(Sql92Outcome {
        matches: messages.iter().map(passes).collect(),
        can_never_match: selector
            .warning()
            .is_some_and(|text| text.starts_with("can never match")),
    })
}
