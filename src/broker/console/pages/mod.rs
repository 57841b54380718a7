//! The console's pages, one file for each section.

mod dead_letters;
mod groups;
mod messages;
mod overview;
mod storage;
mod topics;
mod waiting;

use super::layout::{Page, Visit};
use crate::broker::core::error::Result;

/// `None` if there is no such page.
pub fn render(visit: &Visit<'_>, path: &str) -> Result<Option<Page>> {
    let page = match path {
        "/" | "/sign-in" => overview::page,
        "/topics" => topics::list,
        "/topic" => topics::one,
        "/groups" => groups::list,
        "/group" => groups::one,
        "/messages" => messages::search,
        "/message" => messages::one,
        "/dead-letters" => dead_letters::page,
        "/waiting" => waiting::page,
        "/log" => storage::log,
        "/replicas" => storage::replicas,
        _ => return Ok(None),
    };
    page(visit).map(Some)
}
