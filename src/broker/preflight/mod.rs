//! What would work, differ or break if a broker were started. For the mqstore command; not a stable interface.

mod features;
mod finding;

use std::path::Path;

pub use finding::{Finding, Verdict};

use super::config::{BrokerConfig, live};
use super::core::error::Result;
use super::core::names;
use super::core::reserve::WaitingKind;
use super::core::waiting::{WaitingWatch, foreign_waiting_messages};
use super::net::identity::Identity;
use super::net::tls::Tls;
use super::startup;
use crate::cli_support::cleans_in_background;
use crate::{Config, Error, Shutdown, Store};

/// Checks `config`, and the store in `dir`, which may be in use. Nothing is changed, and no port is bound.
pub fn check(dir: &Path, config: &BrokerConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    let refusals = [
        config.cluster.replication(&config.listen).err(),
        startup::check(config, dir).err(),
        Tls::load(&config.tls).err(),
    ];
    for refusal in refusals.into_iter().flatten() {
        findings.push(Finding::breaks("start", refusal.to_string()));
    }
    for warning in startup::warnings(config, dir) {
        findings.push(Finding::differs("start", warning));
    }
    findings.extend(check_address(config));
    match live::describe_saved_changes(config, dir) {
        Ok(changes) => findings.extend(changes.into_iter().map(|change| Finding::differs("settings", change))),
        Err(error) => findings.push(Finding::breaks("settings", error.to_string())),
    }
    let checked = match Store::open_read_only(dir, config.store.clone()) {
        Ok(store) => {
            check_store(&store, dir, &mut findings).and_then(|()| check_retention(&store, &config.store, &mut findings))
        }
        Err(Error::NotAStore { .. }) if is_missing_or_empty(dir) => {
            let detail = format!(
                "there is no store in {}, so the broker starts with an empty one",
                dir.display()
            );
            findings.push(Finding::differs("store", detail));
            Ok(())
        }
        Err(error) => Err(error.into()),
    };
    findings.extend(checked.err().map(|error| Finding::breaks("store", error.to_string())));
    findings
}

fn check_address(config: &BrokerConfig) -> Option<Finding> {
    const SUBJECT: &str = "address";
    let listen = config.listen_address();
    let identity = match Identity::new(listen, config.listen.advertise.as_deref()) {
        Ok(identity) => identity,
        Err(error) => return Some(Finding::breaks(SUBJECT, error.to_string())),
    };
    if let Some(reason) = startup::unreachable_address(listen, &identity) {
        return Some(Finding::breaks(SUBJECT, reason));
    }
    let detail = format!("only this machine can reach {listen}, where RocketMQ listens on every address; see --listen");
    listen.ip().is_loopback().then(|| Finding::differs(SUBJECT, detail))
}

fn is_missing_or_empty(dir: &Path) -> bool {
    !dir.exists() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

fn check_store(store: &Store, dir: &Path, findings: &mut Vec<Finding>) -> Result<()> {
    let recovery = store.recovery();
    for damage in &recovery.damage {
        findings.push(Finding::breaks("store", format!("{damage}; see mqstore repair")));
    }
    if recovery.shutdown == Shutdown::Crashed {
        findings.push(Finding::works(
            "store",
            "it was not closed cleanly, and will be recovered",
        ));
    }
    let mut topics = store.topics()?;
    topics.retain(|topic| !names::is_system_topic(&topic.name));
    let offset_count = store.consumer_offsets()?.len();
    let detail = format!(
        "its topics ({}) and consumer offsets ({offset_count}) are kept",
        topics.len()
    );
    findings.push(Finding::works("store", detail));

    for topic in &topics {
        features::check_topic(store, &topic.name, findings)?;
    }
    features::check_groups(store, findings)?;
    features::check_files(dir, findings);
    check_waiting_messages(store, dir, findings)
}

/// Warns of the messages that a trial run would delete.
fn check_retention(store: &Store, config: &Config, findings: &mut Vec<Finding>) -> Result<()> {
    if !cleans_in_background(config) {
        return Ok(());
    }
    let expired_count = store.plan_clean()?.log_files.len();
    if expired_count > 0 {
        let detail = format!(
            "the broker will delete the expired log files ({expired_count}) with their messages; --no-expire keeps them"
        );
        findings.push(Finding::differs("retention", detail));
    }
    Ok(())
}

fn check_waiting_messages(store: &Store, dir: &Path, findings: &mut Vec<Finding>) -> Result<()> {
    const SUBJECT: &str = "held messages";
    for need in WaitingWatch::default().needs(store, dir)? {
        let detail = match need.kind {
            WaitingKind::Delay => "messages wait for their delay level, and will be delivered",
            WaitingKind::Timer => "timed messages wait, and will be delivered",
            WaitingKind::Transaction => "transactions may be open, and their producers will be asked",
            WaitingKind::InFlight => "received messages are in flight, and will come again unless acknowledged",
        };
        findings.push(Finding::works(SUBJECT, detail));
    }
    if let Some(loss) = foreign_waiting_messages(store)? {
        findings.push(Finding::breaks(SUBJECT, loss));
    }
    Ok(())
}
