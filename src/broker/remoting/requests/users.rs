//! The requests of `mqadmin`'s commands for users and ACLs.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::broker::core::acl::rules::{Pattern, Policy, Rule, parse_source};
use crate::broker::core::acl::{AccountSummary, Caller, Secret, User, UserChange};
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::request as code;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};

const SUBJECT_PREFIX: &str = "User:";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserInfo {
    password: Option<Secret>,
    user_type: Option<String>,
    user_status: Option<String>,
}

#[derive(Deserialize)]
struct AclInfo {
    policies: Vec<PolicyInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyInfo {
    policy_type: Option<String>,
    entries: Vec<PolicyEntryInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyEntryInfo {
    resource: String,
    actions: Vec<String>,
    source_ips: Option<Vec<String>>,
    decision: String,
}

fn parse<T: FromStr>(what: &str, text: &str) -> Result<T, Refusal> {
    text.parse()
        .map_err(|_| Refusal::error(format!("{text:.80?} is no {what}")))
}

/// Whether `text`, if it is given, is the word `yes` or the word `no`.
fn choice(text: Option<&str>, yes: &str, no: &str) -> Result<Option<bool>, Refusal> {
    match text.filter(|text| !text.is_empty()) {
        None => Ok(None),
        Some(text) if text.eq_ignore_ascii_case(yes) => Ok(Some(true)),
        Some(text) if text.eq_ignore_ascii_case(no) => Ok(Some(false)),
        Some(text) => Err(Refusal::error(format!("{text:.80?} is neither {yes} nor {no}"))),
    }
}

fn policy_of(text: Option<&str>) -> Result<Policy, Refusal> {
    text.filter(|text| !text.is_empty())
        .map_or(Ok(Policy::Custom), |text| parse("policy type", text))
}

fn subject_of<'a>(request: &'a Request<'_>) -> Result<&'a str, Refusal> {
    let subject = request.text("subject")?;
    let name = subject.strip_prefix(SUBJECT_PREFIX);
    name.ok_or_else(|| Refusal::error(format!("{subject:.200?} is no subject, such as {SUBJECT_PREFIX}shop")))
}

pub fn set_user(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = remoting.traffic.charge_scratch(request.json_memory())?;
    let accounts = &remoting.core.accounts;
    let name = request.text("username")?;
    // The parser's own words could quote the password.
    let info: UserInfo = request.json().map_err(|_| Refusal::error("the body is no user"))?;
    let exists = accounts.users(caller)?.iter().any(|(other, _)| other == name);
    match (request.code, exists) {
        (code::AUTH_CREATE_USER, true) => return Err(Refusal::error(format!("the user {name:?} exists already"))),
        (code::AUTH_UPDATE_USER, false) => return Err(Refusal::error(format!("there is no stored user {name:?}"))),
        _ => {}
    }
    let change = UserChange {
        secret: info.password.filter(|secret| !secret.0.is_empty()),
        keeps_old_secret: false,
        is_admin: choice(info.user_type.as_deref(), "Super", "Normal")?,
        is_disabled: choice(info.user_status.as_deref(), "disable", "enable")?,
    };
    accounts.set_user(caller, name, &change)?;
    Ok(Frame::ok())
}

pub fn delete_user(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    remoting.core.accounts.delete_user(caller, request.text("username")?)?;
    Ok(Frame::ok())
}

fn describe_user(name: &str, user: &User, shows_password: bool) -> Value {
    json!({
        "username": name,
        "password": shows_password.then_some(&user.secret),
        "userType": if user.is_admin { "Super" } else { "Normal" },
        "userStatus": if user.is_disabled { "disable" } else { "enable" },
    })
}

/// `copyUser` needs the password. A broker that serves anyone gives it to no one.
pub fn user(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let name = request.text("username")?;
    let users = remoting.core.accounts.users(caller)?;
    Ok(match users.iter().find(|(other, _)| other == name) {
        Some((name, user)) => Frame::ok().json(&describe_user(name, user, caller.key_name().is_some())),
        None => Frame::ok(),
    })
}

/// The list has no passwords: a signature does not cover the request's code, so any admin's request could be replayed as this one.
pub fn users(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let text = request.field("filter").unwrap_or_default();
    let users = remoting.core.accounts.users(caller)?;
    let asked = users.iter().filter(|(name, _)| name.contains(text));
    Ok(Frame::ok().json(&asked.map(|(name, user)| describe_user(name, user, false)).collect()))
}

fn decode_rule(policy: Policy, entry: &PolicyEntryInfo) -> Result<Rule, Refusal> {
    let actions = entry.actions.iter().map(|action| parse("action", action));
    let sources = entry.source_ips.iter().flatten().filter(|text| !text.is_empty());
    Ok(Rule {
        resource: entry.resource.parse().map_err(Refusal::error)?,
        actions: actions.collect::<Result<_, _>>()?,
        source_ips: sources
            .map(|text| parse_source(text).map_err(Refusal::error))
            .collect::<Result<_, _>>()?,
        decision: parse("decision", &entry.decision)?,
        policy,
    })
}

/// As in RocketMQ, a creation and an update both add to the rules that there are.
pub fn add_rules(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = remoting.traffic.charge_scratch(request.json_memory())?;
    let mut rules = Vec::new();
    for info in request.json::<AclInfo>()?.policies {
        let policy = policy_of(info.policy_type.as_deref())?;
        for entry in &info.entries {
            rules.push(decode_rule(policy, entry)?);
        }
    }
    remoting.core.accounts.add_rules(caller, subject_of(request)?, &rules)?;
    Ok(Frame::ok())
}

pub fn remove_rules(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let resource = request.field("resource").filter(|text| !text.is_empty());
    let resource = resource.map(Pattern::from_str).transpose().map_err(Refusal::error)?;
    let policy = policy_of(request.field("policyType"))?;
    let accounts = &remoting.core.accounts;
    accounts.remove_rules(caller, subject_of(request)?, policy, resource.as_ref())?;
    Ok(Frame::ok())
}

/// The account's rules whose resources contain `text`, if it has any.
fn describe_rules(account: &AccountSummary, text: &str) -> Option<Value> {
    let describe = |rule: &Rule| {
        json!({
            "resource": rule.resource,
            "actions": rule.actions,
            "sourceIps": rule.source_ips,
            "decision": rule.decision,
        })
    };
    let mut policies = Vec::new();
    for policy in [Policy::Custom, Policy::Default] {
        let is_asked = |rule: &&Rule| rule.policy == policy && rule.resource.to_string().contains(text);
        let entries: Vec<Value> = account.rules.iter().filter(is_asked).map(describe).collect();
        if !entries.is_empty() {
            policies.push(json!({"policyType": policy, "entries": entries}));
        }
    }
    let subject = format!("{SUBJECT_PREFIX}{}", account.name);
    (!policies.is_empty()).then(|| json!({"subject": subject, "policies": policies}))
}

pub fn rules(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let name = subject_of(request)?;
    let accounts = remoting.core.accounts.list(caller)?;
    let account = accounts.iter().find(|account| account.name == name);
    Ok(match account.and_then(|account| describe_rules(account, "")) {
        Some(body) => Frame::ok().json(&body),
        None => Frame::ok(),
    })
}

pub fn all_rules(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let subject_text = request.field("subjectFilter").unwrap_or_default();
    let resource_text = request.field("resourceFilter").unwrap_or_default();
    let mut accounts = remoting.core.accounts.list(caller)?;
    accounts.retain(|account| format!("{SUBJECT_PREFIX}{}", account.name).contains(subject_text));
    let described = accounts
        .iter()
        .filter_map(|account| describe_rules(account, resource_text));
    Ok(Frame::ok().json(&described.collect()))
}
