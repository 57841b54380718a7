//! Reading the `plain_acl.yml` of RocketMQ's ACL 1.0, as users and rules.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mqstore::broker::operations::{Effect, ImportedUser, Policy, Right, Rule, Secret, UserChange};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::conf_file;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PlainAcl {
    global_white_remote_addresses: Option<Vec<String>>,
    accounts: Option<Vec<Account>>,
    #[serde(default, rename = "dataVersion")]
    _data_version: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Account {
    access_key: String,
    secret_key: String,
    white_remote_address: Option<String>,
    admin: Option<bool>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<String>>,
    group_perms: Option<Vec<String>>,
}

pub fn read(path: &Path) -> Result<Vec<ImportedUser>> {
    let file: PlainAcl = serde_norway::from_str(&conf_file::text_of(path)?).map_err(|error| {
        // The parser's own words could quote a secret.
        let place = error
            .location()
            .map(|at| format!(" line {}, column {}", at.line(), at.column()));
        let place = place.unwrap_or_default();
        anyhow!(
            "{}{place}: expected YAML that is indented with plain spaces, and has the keys of a plain_acl.yml: accounts, \
             and in each accessKey, secretKey, admin, defaultTopicPerm, defaultGroupPerm, topicPerms and groupPerms",
            path.display()
        )
    })?;
    let accounts = file.accounts.unwrap_or_default();
    ensure!(!accounts.is_empty(), "{} has no account", path.display());
    let has_white_address = |account: &Account| {
        account
            .white_remote_address
            .as_ref()
            .is_some_and(|text| !text.is_empty())
    };
    if file.global_white_remote_addresses.is_some_and(|list| !list.is_empty()) || accounts.iter().any(has_white_address)
    {
        log::warn!("the white lists are not imported, so the clients at those addresses need a key and its rules too");
    }
    let mut names = HashSet::new();
    let mut users = Vec::new();
    for account in accounts {
        let name = account.access_key.clone();
        ensure!(
            names.insert(name.clone()),
            "{}: account {name:?} is there twice",
            path.display()
        );
        let rules = rules_of(&account).with_context(|| format!("{}: account {name:?}", path.display()))?;
        let change = UserChange {
            secret: Some(Secret(account.secret_key)),
            keeps_old_secret: false,
            is_admin: Some(account.admin.unwrap_or(false)),
            is_disabled: Some(false),
        };
        users.push(ImportedUser { name, change, rules });
    }
    Ok(users)
}

/// In ACL 1.0 a named topic or group has only the rights that it lists, whatever the default is. So a `Custom` rule allows
/// those, and a `Default` rule for the same name denies the rest.
fn rules_of(account: &Account) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (kind, default, named) in [
        ("Topic", &account.default_topic_perm, &account.topic_perms),
        ("Group", &account.default_group_perm, &account.group_perms),
    ] {
        rules.extend(allowing(
            &format!("{kind}:*"),
            default.as_deref().unwrap_or("DENY"),
            Policy::Default,
        )?);
        for entry in named.iter().flatten() {
            let (name, perm) = entry
                .split_once('=')
                .with_context(|| format!("{entry:?} is not NAME=PERM"))?;
            let resource = format!("{kind}:{}", name.trim());
            rules.extend(allowing(&resource, perm, Policy::Custom)?);
            rules.push(rule(&resource, vec![Right::All], Effect::Deny, Policy::Default)?);
        }
    }
    Ok(rules)
}

/// The rule that allows what `perm` does, if that is anything.
fn allowing(resource: &str, perm: &str, policy: Policy) -> Result<Option<Rule>> {
    let actions = match perm.trim() {
        "PUB" => vec![Right::Pub],
        "SUB" => vec![Right::Sub],
        "PUB|SUB" | "SUB|PUB" => vec![Right::Pub, Right::Sub],
        "DENY" | "" => return Ok(None),
        other => bail!("{other:?} is not PUB, SUB, PUB|SUB or DENY"),
    };
    rule(resource, actions, Effect::Allow, policy).map(Some)
}

fn rule(resource: &str, actions: Vec<Right>, decision: Effect, policy: Policy) -> Result<Rule> {
    Ok(Rule {
        resource: resource.parse().map_err(anyhow::Error::msg)?,
        actions,
        source_ips: Vec::new(),
        decision,
        policy,
    })
}
