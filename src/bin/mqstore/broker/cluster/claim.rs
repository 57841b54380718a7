//! The id that a Controller gives a broker, kept in RocketMQ's files so that it stays with the directory.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use mqstore::cli_support::replace_file;

use super::named;
use crate::broker::Broker;
use crate::broker::client::Client;
use crate::broker::wire::codes::{request, response};
use crate::time;

const KEPT: &str = "brokerIdentity";
/// It adds the code by which a claim that was interrupted can be made again.
const CLAIMED: &str = "brokerIdentity-temp";

fn prefix(broker: &Broker) -> String {
    format!("{}#{}#", broker.settings.cluster_name, broker.settings.broker_name)
}

/// The id in a file, and what follows it.
fn read(broker: &Broker, name: &str) -> Result<Option<(u64, String)>> {
    let path = broker.dir.join(name);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let rest = text
        .trim()
        .strip_prefix(&prefix(broker))
        .map(|rest| rest.split_once('#').unwrap_or((rest, "")));
    match rest.and_then(|(id, code)| Some((id.parse().ok()?, code.to_owned()))) {
        None => bail!(
            "{} says {text:.200?}, which is not this broker's cluster and name with an id",
            path.display()
        ),
        found => Ok(found),
    }
}

pub fn kept_id(broker: &Broker) -> Result<Option<u64>> {
    Ok(read(broker, KEPT)?.map(|(id, _)| id))
}

pub async fn claim_id(broker: &Broker, controller: &mut Client) -> Result<u64> {
    let (id, code) = match read(broker, CLAIMED)? {
        Some(claimed) => claimed,
        None => {
            let id = controller
                .ask_ok(&named(broker, request::NEXT_BROKER_ID))
                .await?
                .number("nextBrokerId")?;
            let code = format!("{};{}", broker.identity.address().text, time::now());
            replace_file(
                &broker.dir.join(CLAIMED),
                format!("{}{id}#{code}", prefix(broker)).as_bytes(),
            )?;
            (id, code)
        }
    };
    let claim = named(broker, request::CLAIM_BROKER_ID)
        .with("appliedBrokerId", id)
        .with("registerCheckCode", code);
    let reply = controller.ask(&claim).await?;
    if reply.code == response::OK {
        replace_file(&broker.dir.join(KEPT), format!("{}{id}", prefix(broker)).as_bytes())?;
    }
    if matches!(reply.code, response::OK | response::BROKER_ID_TAKEN) {
        fs::remove_file(broker.dir.join(CLAIMED))?;
    }
    controller.check(reply).map(|_| id)
}
