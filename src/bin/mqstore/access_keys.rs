//! Reading the file that `--access-keys` names.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, bail};
use mqstore::broker::BrokerConfig;

use crate::conf_file;

const FORMS: &str = "NAME SECRET, or NAME SECRET admin, or NAME SECRET second";

pub struct AccessKey {
    pub name: String,
    pub secret: String,
    is_admin: bool,
    second_secret: Option<String>,
}

/// What the third word of a line says.
#[derive(PartialEq)]
enum Role {
    User,
    Admin,
    /// The line gives another line's key a second secret.
    Second,
}

/// Adds the keys in the file at `path` to `config`.
pub fn add_to(mut config: BrokerConfig, path: &Path) -> Result<BrokerConfig> {
    for key in read(path)? {
        config = if key.is_admin {
            config.admin_key(&key.name, &key.secret)
        } else {
            config.access_key(&key.name, &key.secret)
        };
        if let Some(secret) = &key.second_secret {
            config = config.second_secret(&key.name, secret);
        }
    }
    if path
        .metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o044 != 0)
    {
        log::warn!(
            "other users can read the secrets in {0}; run chmod 600 {0}",
            path.display()
        );
    }
    Ok(config)
}

/// Reads the keys in the file at `path`, which must have at least one. No error quotes a line, since a line has a secret.
pub fn read(path: &Path) -> Result<Vec<AccessKey>> {
    let text = conf_file::text_of(path)?;
    let mut keys: Vec<AccessKey> = Vec::new();
    let mut names = HashSet::new();
    let mut second_secrets = Vec::new();
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let location = format!("{} line {number}", path.display());
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let words: Vec<&str> = words.collect();
        let role = match words[..] {
            [] => continue,
            [name, secret] if !name.ends_with(':') && !secret.eq_ignore_ascii_case("admin") => Role::User,
            [_, secret, role] if secret != "=" && role.eq_ignore_ascii_case("admin") => Role::Admin,
            [_, secret, role] if secret != "=" && role.eq_ignore_ascii_case("second") => Role::Second,
            _ => bail!("{location}: expected {FORMS}"),
        };
        let name = words[0];
        let secret = words[1].to_owned();
        if role == Role::Second {
            second_secrets.push((location, name, secret));
        } else if names.insert(name) {
            keys.push(AccessKey {
                name: name.to_owned(),
                secret,
                is_admin: role == Role::Admin,
                second_secret: None,
            });
        } else {
            bail!("{location}: key {name} is there already; a further secret of it has the third word `second`");
        }
    }
    for (location, name, secret) in second_secrets {
        let Some(key) = keys
            .iter_mut()
            .find(|key| key.name == name && key.second_secret.is_none())
        else {
            bail!(
                "{location}: a key needs a line with its first secret, without the word second, and has at most one second secret"
            );
        };
        key.second_secret = Some(secret);
    }
    if keys.is_empty() {
        bail!("{} has no key; a line is {FORMS}", path.display());
    }
    Ok(keys)
}
