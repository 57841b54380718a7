//! Managing the stored users, and the rules of users and access keys.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Operation, Operations};
use crate::broker::core::acl::{Accounts, Caller};
use crate::broker::core::error::Result;
use crate::broker::core::event_log::EventLog;

pub use crate::broker::core::acl::rules::{Effect, Pattern, Policy, Right, Rule, parse_source};
pub use crate::broker::core::acl::{AccountSummary, ImportedUser, Secret, UserChange};

impl Operations {
    fn accounts(&self) -> Result<Arc<Accounts>> {
        if let Some(core) = self.core() {
            return Ok(core.accounts.clone());
        }
        let events = Arc::new(EventLog::new(&self.store.clock()));
        // No call is checked against these accounts, so the cluster's name does not matter.
        Ok(Arc::new(Accounts::load(&self.dir, "", &events)?))
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListAccounts {}

impl Operation for ListAccounts {
    const NAME: &str = "ListAccounts";
    type Output = Vec<AccountSummary>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        on.accounts()?.list(caller)
    }
}

#[derive(Serialize, Deserialize)]
pub struct SetUser {
    pub name: String,
    pub change: UserChange,
}

impl Operation for SetUser {
    const NAME: &str = "SetUser";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        on.accounts()?.set_user(caller, &self.name, &self.change)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ImportUsers {
    pub users: Vec<ImportedUser>,
}

impl Operation for ImportUsers {
    const NAME: &str = "ImportUsers";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        on.accounts()?.import(caller, &self.users)
    }
}

#[derive(Serialize, Deserialize)]
pub struct DeleteUser {
    pub name: String,
}

impl Operation for DeleteUser {
    const NAME: &str = "DeleteUser";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        on.accounts()?.delete_user(caller, &self.name)
    }
}

#[derive(Serialize, Deserialize)]
pub struct AddRules {
    pub name: String,
    pub rules: Vec<Rule>,
}

impl Operation for AddRules {
    const NAME: &str = "AddRules";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        on.accounts()?.add_rules(caller, &self.name, &self.rules)
    }
}

#[derive(Serialize, Deserialize)]
pub struct RemoveRules {
    pub name: String,
    pub policy: Policy,
    /// `None` stands for all rules, of either policy.
    pub resource: Option<Pattern>,
}

impl Operation for RemoveRules {
    const NAME: &str = "RemoveRules";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        on.accounts()?
            .remove_rules(caller, &self.name, self.policy, self.resource.as_ref())
    }
}
