//! `mqstore acl`: manages the stored users, and the rules of users and access keys.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use mqstore::broker::operations::{
    AccountSummary, AddRules, DeleteUser, Effect, ImportUsers, ListAccounts, Pattern, Policy, RemoveRules, Right, Rule,
    Secret, SetUser, UserChange, parse_source,
};
use serde_json::json;

use crate::output::Output;
use crate::settings::Settings;
use crate::target::{Place, Target, Use};
use crate::{conf_file, plain_acl};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every user and access key with its rules
    List,
    /// Give a user or key rights to a resource. This replaces its rule for that resource
    Allow(NewRule),
    /// Take rights to a resource away. This replaces the rule for that resource
    Deny(NewRule),
    /// Remove the rule for a resource
    Remove {
        /// The user or access key
        name: String,
        /// As `list` shows it
        resource: Pattern,
        /// The rule is one that `list` marks "by default"
        #[arg(long)]
        by_default: bool,
    },
    /// Create or change a stored user, who may do only what a rule allows
    SetUser(NewUser),
    /// Delete a stored user with its rules
    DeleteUser {
        /// The user
        name: String,
    },
    /// Store the accounts of RocketMQ's plain_acl.yml as users with rules
    Import {
        /// The file
        file: PathBuf,
    },
}

#[derive(clap::Args)]
struct NewRule {
    /// The user or access key
    name: String,
    /// Topic:NAME, Group:NAME or Cluster:NAME, where NAME may end in *; or *
    resource: Pattern,
    /// Some of Pub, Sub, Get, List, Create, Update and Delete with commas between, or All
    #[arg(required = true, num_args = 1, value_delimiter = ',', value_parser = parse_right)]
    actions: Vec<Right>,
    /// Only for calls from this address, or block such as 10.0.0.0/8; may be repeated
    #[arg(long, value_name = "IP", value_parser = parse_source)]
    from: Vec<IpNet>,
}

#[derive(clap::Args)]
struct NewUser {
    /// The user
    name: String,
    /// The file whose one line is the secret, or /dev/stdin. A new user needs one
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Take the old secret too, until the secret is set without this flag
    #[arg(long, requires = "secret_file")]
    keep_old_secret: bool,
    /// Whether the user may do everything
    #[arg(long, value_name = "BOOL")]
    admin: Option<bool>,
    /// Whether the user is refused everything
    #[arg(long, value_name = "BOOL")]
    disabled: Option<bool>,
}

fn parse_right(text: &str) -> Result<Right, &'static str> {
    let right = text.trim().parse();
    right.map_err(|_| "expected Pub, Sub, Get, List, Create, Update, Delete or All")
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let place = &args.place;
    // After a change, the accounts that it was about are shown as they then are.
    let change = |usage, names: &[String], work: &dyn Fn(&mut Target) -> Result<()>| {
        if let Some(dir) = place.dir.as_ref().filter(|dir| usage == Use::Create && !dir.exists()) {
            log::warn!("{} does not exist, so this makes a new store there", dir.display());
        }
        place.with_target(settings, usage, |target| {
            work(target)?;
            let mut accounts = target.run(&ListAccounts {})?;
            accounts.retain(|account| names.contains(&account.name));
            Ok(accounts)
        })
    };
    let accounts = match &args.action {
        Action::List => place.run(settings, Use::Read, &ListAccounts {})?,
        Action::Allow(new) | Action::Deny(new) => {
            let is_allowed = matches!(args.action, Action::Allow(_));
            let add = new.operation(if is_allowed { Effect::Allow } else { Effect::Deny });
            change(Use::Change, std::slice::from_ref(&new.name), &|target| {
                add_rule(target, &add)
            })?
        }
        Action::Remove {
            name,
            resource,
            by_default,
        } => {
            let remove = RemoveRules {
                name: name.clone(),
                policy: if *by_default { Policy::Default } else { Policy::Custom },
                resource: Some(resource.clone()),
            };
            change(Use::Change, std::slice::from_ref(name), &|target| target.run(&remove))?
        }
        Action::SetUser(user) => {
            let set = user.operation()?;
            change(Use::Create, std::slice::from_ref(&user.name), &|target| {
                target.run(&set)
            })?
        }
        Action::Import { file } => {
            let users = plain_acl::read(file)?;
            let names = Vec::from_iter(users.iter().map(|user| user.name.clone()));
            let import = ImportUsers { users };
            change(Use::Create, &names, &|target| target.run(&import))?
        }
        Action::DeleteUser { name } => {
            place.run(settings, Use::Change, &DeleteUser { name: name.clone() })?;
            out.either(&json!({"name": name, "deleted": true}), format!("deleted {name}"))?;
            Vec::new()
        }
    };
    for account in &accounts {
        print_account(account, out)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Warns of the rule that the new one replaces, which may have denied more.
fn add_rule(target: &mut Target, add: &AddRules) -> Result<()> {
    let accounts_before = target.run(&ListAccounts {})?;
    target.run(add)?;
    let account = accounts_before.iter().filter(|account| account.name == add.name);
    for old in account.flat_map(|account| &account.rules) {
        if add
            .rules
            .iter()
            .any(|new| new != old && old.is_for(new.policy, &new.resource))
        {
            log::warn!("this replaces the rule: {old}");
        }
    }
    Ok(())
}

impl NewRule {
    fn operation(&self, decision: Effect) -> AddRules {
        let rule = Rule {
            resource: self.resource.clone(),
            actions: self.actions.clone(),
            source_ips: self.from.clone(),
            decision,
            policy: Policy::Custom,
        };
        AddRules {
            name: self.name.clone(),
            rules: vec![rule],
        }
    }
}

impl NewUser {
    fn operation(&self) -> Result<SetUser> {
        let change = UserChange {
            secret: self.secret_file.as_deref().map(read_secret).transpose()?,
            keeps_old_secret: self.keep_old_secret,
            is_admin: self.admin,
            is_disabled: self.disabled,
        };
        Ok(SetUser {
            name: self.name.clone(),
            change,
        })
    }
}

fn read_secret(path: &Path) -> Result<Secret> {
    let text = conf_file::text_of(path)?;
    let words: Vec<&str> = text.split_whitespace().collect();
    ensure!(
        words.len() == 1,
        "{} must have one word, which is the secret",
        path.display()
    );
    Ok(Secret(words[0].to_owned()))
}

fn print_account(account: &AccountSummary, out: &mut Output) -> io::Result<()> {
    if out.is_json {
        return out.json(account);
    }
    let kind = match (account.is_stored, account.secret_count) {
        (true, 0) => "a disabled user",
        (false, 0) => "no user; the rules count if a broker has an access key of this name",
        (true, _) => "a stored user",
        (false, _) => "an access key",
    };
    let rotation = if account.secret_count > 1 {
        " with two secrets"
    } else {
        ""
    };
    out.line(format!("{}: {kind}{rotation}", account.name))?;
    for rule in &account.rules {
        out.line(format!("  {rule}"))?;
    }
    match account {
        AccountSummary { is_admin: true, .. } => out.line("  An admin: may do everything, whatever the rules say"),
        AccountSummary {
            has_basic_rights: true, ..
        } => out.line("  Where no rule decides: may send, consume and look"),
        _ if account.secret_count > 0 => out.line("  Where no rule decides: may do nothing"),
        _ => Ok(()),
    }
}
