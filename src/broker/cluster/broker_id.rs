//! The id that a Controller gives a broker. RocketMQ's files keep the id, so that it stays with the store's directory.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::broker_info::BrokerInfo;
use crate::Clock;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::codes::{request, response};
use crate::cli_support::replace_file;

const DEFAULT_FILE: &str = "brokerIdentity";

struct Claim {
    id: u64,
    /// The Controller grants an id again to a broker that shows the same code, so an interrupted claim can be repeated.
    check_code: String,
}

pub struct BrokerIdFiles<'a> {
    /// This file has `CLUSTER#BROKER#ID`, once the Controller has granted the id.
    granted: PathBuf,
    /// This file has `CLUSTER#BROKER#ID#CHECK_CODE` while the broker applies for the id.
    pending: PathBuf,
    info: &'a BrokerInfo,
}

impl<'a> BrokerIdFiles<'a> {
    /// The files are in the store's `dir`, unless a setting has chosen another `path` and `dir` has no id.
    /// Release 0.1.0 ignored that setting.
    pub fn new(dir: &Path, path: Option<&Path>, info: &'a BrokerInfo) -> Self {
        let in_store = dir.join(DEFAULT_FILE);
        let granted = path.filter(|_| !in_store.exists()).map_or(in_store, Path::to_owned);
        let mut pending = granted.clone();
        pending.as_mut_os_string().push("-temp");
        Self { granted, pending, info }
    }

    /// The id that a Controller has granted to the broker in this directory, if any has.
    pub fn granted_id(&self) -> Result<Option<u64>> {
        let claim = self.read(&self.granted)?;
        Ok(claim.map(|claim| claim.id))
    }

    /// Applies to the Controller for a new id, or for the id of an interrupted claim.
    pub async fn apply_for_id(&self, controller: &mut Client, clock: &Clock) -> Result<u64> {
        let claim = match self.read(&self.pending)? {
            Some(claim) => claim,
            None => self.begin_claim(controller, clock).await?,
        };
        let application = self
            .info
            .request(request::CONTROLLER_APPLY_BROKER_ID)
            .with("appliedBrokerId", claim.id)
            .with("registerCheckCode", claim.check_code);
        let reply = controller.ask(&application).await?;
        if reply.code == response::SUCCESS {
            self.write(&self.granted, &claim.id.to_string())?;
        }
        let is_decided = matches!(reply.code, response::SUCCESS | response::CONTROLLER_BROKER_ID_INVALID);
        if is_decided {
            fs::remove_file(&self.pending)?;
        }
        controller.check(reply)?;
        Ok(claim.id)
    }

    async fn begin_claim(&self, controller: &mut Client, clock: &Clock) -> Result<Claim> {
        let question = self.info.request(request::CONTROLLER_GET_NEXT_BROKER_ID);
        let reply = controller.ask_ok(&question).await?;
        let id = reply.number("nextBrokerId")?;
        let check_code = format!("{};{}", self.info.address, clock.now_ms());
        self.write(&self.pending, &format!("{id}#{check_code}"))?;
        Ok(Claim { id, check_code })
    }

    fn read(&self, path: &Path) -> Result<Option<Claim>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let Some(claim) = self.parse(&text) else {
            bail!(
                "{} says {text:.200?}, which is not this broker's cluster and name with an id",
                path.display()
            );
        };
        Ok(Some(claim))
    }

    fn parse(&self, text: &str) -> Option<Claim> {
        let after_names = text.trim().strip_prefix(&self.names_prefix())?;
        let (id, check_code) = after_names.split_once('#').unwrap_or((after_names, ""));
        Some(Claim {
            id: id.parse().ok()?,
            check_code: check_code.to_owned(),
        })
    }

    fn write(&self, path: &Path, after_names: &str) -> Result<()> {
        let text = self.names_prefix() + after_names;
        Ok(replace_file(path, text.as_bytes())?)
    }

    fn names_prefix(&self) -> String {
        format!("{}#{}#", self.info.names.cluster, self.info.names.broker)
    }
}
