//! Parses an input as an SQL92 filter, and applies it.
//!
//! An input is an expression, a NUL and a message's properties, which are `name=value` with `;` between.

use mqstore::seam::evaluate_sql92;

/// Returns whether the expression was accepted.
pub fn feed(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (expression, properties) = text.split_once('\0').unwrap_or((&text, ""));
    let properties = properties.split(';').filter_map(|pair| pair.split_once('='));
    let Ok(outcome) = evaluate_sql92(expression, &[properties.collect(), Vec::new()]) else {
        return false;
    };
    assert!(
        !(outcome.can_never_match && outcome.matches.contains(&true)),
        "a message has passed a filter that can never match"
    );
    true
}
