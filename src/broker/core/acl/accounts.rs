//! All accounts: the access keys of the configuration, and the stored users. Rules can be given to either kind.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::account::{Account, Grant, Secret};
use super::file::{AclFile, User};
use super::rules::{Pattern, Policy, Rule};
use super::{Action, Caller};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::event_log::EventLog;

const MAX_NAME_LEN: usize = 128;
const MAX_SECRET_LEN: usize = 256;

#[derive(Clone, Debug)]
pub struct AccessKey {
    pub name: String,
    pub secret: Secret,
    pub is_admin: bool,
}

/// The access keys of the configuration.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    /// The broker signs its own requests with the first key.
    pub keys: Vec<AccessKey>,
    /// The other secret that is taken during a rotation, by the name of its key.
    pub second_secrets: HashMap<String, Secret>,
    /// Whether a key that is not an admin's may do only what a rule allows (`authorizationEnabled`).
    pub need_rules: bool,
}

impl Keys {
    fn has(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key.name == name)
    }

    pub fn check(&self) -> Result<()> {
        let mut names: Vec<&str> = self.keys.iter().map(|key| key.name.as_str()).collect();
        names.sort_unstable();
        if let Some([name, _]) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(BrokerError::invalid_config(format!(
                "access key {name:?} is given twice"
            )));
        }
        match self.second_secrets.keys().find(|name| !self.has(name)) {
            Some(name) => Err(BrokerError::invalid_config(format!(
                "access key {name:?} has a second secret, but no first"
            ))),
            None => Ok(()),
        }
    }
}

/// What changes of a stored user. A new user needs a secret.
#[derive(Default, Serialize, Deserialize)]
pub struct UserChange {
    pub secret: Option<Secret>,
    /// Whether the secret that is replaced is taken too, until the next change of the secret.
    pub keeps_old_secret: bool,
    pub is_admin: Option<bool>,
    pub is_disabled: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct ImportedUser {
    pub name: String,
    pub change: UserChange,
    pub rules: Vec<Rule>,
}

/// An account without its secrets.
#[derive(Serialize, Deserialize)]
pub struct AccountSummary {
    pub name: String,
    /// Whether the account is a stored user, and not an access key of the configuration.
    pub is_stored: bool,
    pub is_admin: bool,
    /// Whether the account may send, consume and look where no rule decides.
    pub has_basic_rights: bool,
    /// It is 0 for a disabled user, and for a name that has only rules.
    pub secret_count: usize,
    pub rules: Vec<Rule>,
}

#[derive(Default)]
struct Sources {
    /// `None` in a stopped store, whose broker's keys are unknown.
    keys: Option<Keys>,
    file: AclFile,
}

pub struct Accounts {
    dir: PathBuf,
    cluster: Arc<str>,
    events: Arc<EventLog>,
    /// This lock is held during a change, and so while the file is written.
    sources: Mutex<Sources>,
    by_name: RwLock<HashMap<String, Arc<Account>>>,
    signing_key: RwLock<Option<AccessKey>>,
}

impl Accounts {
    /// The stored users of the store in `dir`.
    pub fn load(dir: &Path, cluster: &str, events: &Arc<EventLog>) -> Result<Self> {
        let accounts = Self {
            dir: dir.to_owned(),
            cluster: cluster.into(),
            events: events.clone(),
            sources: Mutex::default(),
            by_name: RwLock::default(),
            signing_key: RwLock::default(),
        };
        accounts.reload_file()?;
        Ok(accounts)
    }

    /// Takes the users and rules that the file has now. This waits for the disk.
    pub fn reload_file(&self) -> Result<()> {
        let mut sources = self.sources.lock();
        if sources.file != AclFile::default() {
            AclFile::require_present(&self.dir)?;
        }
        sources.file = AclFile::load(&self.dir)?;
        let users = &sources.file.users;
        if !users.is_empty() {
            let admin_count = users.values().filter(|user| user.is_admin).count();
            log::info!("stored users: {}, admins among them: {admin_count}", users.len());
        }
        self.publish(&sources);
        Ok(())
    }

    /// `keys` must have passed their [check](Keys::check).
    pub fn set_keys(&self, keys: &Keys) {
        let mut sources = self.sources.lock();
        sources.keys = Some(keys.clone());
        self.publish(&sources);
    }

    pub fn find(&self, name: &str) -> Option<Arc<Account>> {
        let account = self.by_name.read().get(name).cloned();
        account.filter(|account| !account.grant.read().secrets.is_empty())
    }

    /// The key for the broker's own requests: the first of the configuration, or else a stored admin.
    pub fn signing_key(&self) -> Option<AccessKey> {
        self.signing_key.read().clone()
    }

    fn publish(&self, sources: &Sources) {
        let mut grants = sources.grants();
        let mut by_name = self.by_name.write();
        by_name.retain(|name, account| {
            let grant = grants.remove(name);
            // A client that is still connected gets its rights back if its key returns.
            let stays = grant.is_some() || Arc::strong_count(account) > 1;
            *account.grant.write() = grant.unwrap_or_default();
            stays
        });
        for (name, grant) in grants {
            let account = Account {
                name: name.clone(),
                cluster: self.cluster.clone(),
                events: self.events.clone(),
                grant: RwLock::new(grant),
            };
            by_name.insert(name, Arc::new(account));
        }
        *self.signing_key.write() = sources.signing_key();
    }

    pub fn list(&self, caller: &Caller) -> Result<Vec<AccountSummary>> {
        caller.authorize(Action::ActAsAdmin)?;
        let sources = self.sources.lock();
        let mut grants = sources.grants();
        for name in sources.file.rules.keys().chain(sources.file.users.keys()) {
            grants.entry(name.clone()).or_default();
        }
        let summarize = |(name, grant): (String, Grant)| AccountSummary {
            is_stored: sources.file.users.contains_key(&name) && !sources.has_key(&name),
            is_admin: grant.is_admin,
            has_basic_rights: grant.has_basic_rights,
            secret_count: grant.secrets.len(),
            rules: sources.rules_of(&name),
            name,
        };
        let mut summaries: Vec<AccountSummary> = grants.into_iter().map(summarize).collect();
        summaries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(summaries)
    }

    /// The stored users by name, with their secrets.
    pub fn users(&self, caller: &Caller) -> Result<Vec<(String, User)>> {
        caller.authorize(Action::ActAsAdmin)?;
        Ok(self.sources.lock().file.users.clone().into_iter().collect())
    }

    /// Creates or changes a stored user.
    pub fn set_user(&self, caller: &Caller, name: &str, change: &UserChange) -> Result<()> {
        self.change(caller, format!("set user {name:?}"), |sources| {
            sources.set_user(name, change)
        })
    }

    /// Stores several users, each with exactly these rules, or none of them.
    pub fn import(&self, caller: &Caller, users: &[ImportedUser]) -> Result<()> {
        let names = Vec::from_iter(users.iter().map(|user| &user.name));
        self.change(caller, format!("imported the users {names:?}"), |sources| {
            for ImportedUser { name, change, rules } in users {
                sources.set_user(name, change)?;
                sources.file.rules.remove(name);
                sources.add_rules(name, rules)?;
            }
            Ok(())
        })
    }

    /// Deletes a stored user with its rules.
    pub fn delete_user(&self, caller: &Caller, name: &str) -> Result<()> {
        self.change(caller, format!("deleted user {name:?}"), |sources| {
            if sources.file.users.remove(name).is_none() {
                sources.refuse_key(name)?;
                return Err(no_such_user(name));
            }
            if !sources.has_key(name) {
                sources.file.rules.remove(name);
            }
            Ok(())
        })
    }

    /// Gives a user or a key these rules. Each replaces the one that it has for the same resource.
    pub fn add_rules(&self, caller: &Caller, name: &str, rules: &[Rule]) -> Result<()> {
        let texts: Vec<String> = rules.iter().map(Rule::to_string).collect();
        let description = format!("gave {name:?} the rules: {}", texts.join("; "));
        self.change(caller, description, |sources| sources.add_rules(name, rules))
    }

    /// Removes the rule for one resource, or with `None` all rules.
    pub fn remove_rules(&self, caller: &Caller, name: &str, policy: Policy, resource: Option<&Pattern>) -> Result<()> {
        let which = resource.map_or("any resource".to_owned(), Pattern::to_string);
        self.change(
            caller,
            format!("removed the rules of {name:?} for {which}"),
            |sources| {
                let rules = sources.file.rules.entry(name.to_owned()).or_default();
                let count_before = rules.len();
                rules.retain(|rule| resource.is_some_and(|resource| !rule.is_for(policy, resource)));
                if rules.len() == count_before {
                    return Err(BrokerError::invalid_request(format!(
                        "{name:.200?} has no rule for {which}"
                    )));
                }
                Ok(())
            },
        )
    }

    /// Saves and publishes what `edit` makes of the users and rules. This waits for the disk.
    fn change(
        &self,
        caller: &Caller,
        description: String,
        edit: impl FnOnce(&mut Sources) -> Result<()>,
    ) -> Result<()> {
        caller.authorize(Action::ActAsAdmin)?;
        // Such a user would outlast the day on which the broker gets its keys.
        if caller.is_anonymous_from_afar() {
            return Err(BrokerError::denied(
                "a broker without access keys lets only its own machine change users and rules",
            ));
        }
        let mut sources = self.sources.lock();
        let mut changed = Sources {
            keys: sources.keys.clone(),
            file: sources.file.clone(),
        };
        edit(&mut changed)?;
        changed.file.rules.retain(|_, rules| !rules.is_empty());
        changed.file.save(&self.dir)?;
        self.publish(&changed);
        *sources = changed;
        self.events.change(caller, format_args!("{description}"));
        Ok(())
    }
}

impl Sources {
    fn has_key(&self, name: &str) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.has(name))
    }

    fn rules_of(&self, name: &str) -> Vec<Rule> {
        self.file.rules.get(name).cloned().unwrap_or_default()
    }

    /// A key of the configuration hides a stored user of the same name.
    fn grants(&self) -> HashMap<String, Grant> {
        let mut grants = HashMap::new();
        for (name, user) in self.file.users.iter().filter(|(_, user)| !user.is_disabled) {
            let grant = Grant {
                secrets: [&user.secret].into_iter().chain(&user.second_secret).cloned().collect(),
                is_admin: user.is_admin,
                has_basic_rights: false,
                rules: self.rules_of(name),
            };
            grants.insert(name.clone(), grant);
        }
        let Some(keys) = &self.keys else { return grants };
        for key in &keys.keys {
            let second_secret = keys.second_secrets.get(&key.name);
            let grant = Grant {
                secrets: [&key.secret].into_iter().chain(second_secret).cloned().collect(),
                is_admin: key.is_admin,
                has_basic_rights: !keys.need_rules,
                rules: self.rules_of(&key.name),
            };
            grants.insert(key.name.clone(), grant);
        }
        grants
    }

    fn signing_key(&self) -> Option<AccessKey> {
        if let Some(first) = self.keys.as_ref().and_then(|keys| keys.keys.first()) {
            return Some(first.clone());
        }
        let mut users = self.file.users.iter();
        let (name, admin) = users.find(|(_, user)| user.is_admin && !user.is_disabled)?;
        Some(AccessKey {
            name: name.clone(),
            secret: admin.secret.clone(),
            is_admin: true,
        })
    }

    fn refuse_key(&self, name: &str) -> Result<()> {
        if self.has_key(name) {
            return Err(BrokerError::invalid_request(format!(
                "{name:?} is in the file of access keys; change it there, and send the broker SIGHUP"
            )));
        }
        Ok(())
    }

    fn set_user(&mut self, name: &str, change: &UserChange) -> Result<()> {
        check_name(name)?;
        self.refuse_key(name)?;
        let before = self.file.users.remove(name);
        let old_secret = before.as_ref().map(|user| user.secret.clone());
        let Some(secret) = change.secret.clone().or(old_secret.clone()) else {
            return Err(BrokerError::invalid_request(format!(
                "the new user {name:?} needs a secret"
            )));
        };
        if !(1..=MAX_SECRET_LEN).contains(&secret.0.len()) {
            return Err(BrokerError::invalid_request(format!(
                "the secret of {name:?} must have 1 to {MAX_SECRET_LEN} bytes"
            )));
        }
        let is_new_secret = old_secret.as_ref() != Some(&secret);
        let second_secret = match (change.secret.is_some(), change.keeps_old_secret) {
            (true, true) if is_new_secret => old_secret,
            (true, false) => None,
            _ => before.as_ref().and_then(|user| user.second_secret.clone()),
        };
        let user = User {
            secret,
            second_secret,
            is_admin: change
                .is_admin
                .unwrap_or(before.as_ref().is_some_and(|user| user.is_admin)),
            is_disabled: change
                .is_disabled
                .unwrap_or(before.is_some_and(|user| user.is_disabled)),
        };
        self.file.users.insert(name.to_owned(), user);
        Ok(())
    }

    fn add_rules(&mut self, name: &str, new_rules: &[Rule]) -> Result<()> {
        check_name(name)?;
        if self.keys.is_some() && !self.has_key(name) && !self.file.users.contains_key(name) {
            return Err(no_such_user(name));
        }
        let rules = self.file.rules.entry(name.to_owned()).or_default();
        for new_rule in new_rules {
            if new_rule.actions.is_empty() {
                return Err(BrokerError::invalid_request("a rule needs an action"));
            }
            rules.retain(|rule| !rule.is_for(new_rule.policy, &new_rule.resource));
            rules.push(new_rule.clone());
        }
        Ok(())
    }
}

/// gRPC's header for a signature cannot carry a space or a comma.
fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| !c.is_whitespace() && !c.is_control() && c != ',';
    if !(1..=MAX_NAME_LEN).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(BrokerError::invalid_name(format!(
            "a user's name has 1 to {MAX_NAME_LEN} bytes, and no space or comma"
        )));
    }
    Ok(())
}

fn no_such_user(name: &str) -> BrokerError {
    BrokerError::invalid_request(format!("there is no user or access key {name:.200?}"))
}
