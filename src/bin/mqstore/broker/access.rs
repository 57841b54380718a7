//! Access keys, and RocketMQ's signed requests.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use super::wire::codes::response;
use super::wire::{Frame, Refusal, Request};
use crate::conf_file;

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Clients up to this version add `_UNIQUE_KEY_QUERY` after they have signed.
const LAST_WITH_UNSIGNED_QUERY: i32 = 399;

/// Who may make a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Key,
    AdminKey,
}

struct Key {
    secret: Hmac<Sha1>,
    is_admin: bool,
    line: usize,
}

pub struct Keys(HashMap<String, Key>);

impl Keys {
    /// Each line is `NAME SECRET` or `NAME SECRET admin`. No error quotes a line, which holds a secret.
    pub fn read(path: &Path) -> Result<Self> {
        let mut keys = HashMap::new();
        for (line, number) in conf_file::text_of(path)?.split(['\n', '\r']).zip(1..) {
            let words: Vec<_> = line
                .split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .collect();
            let (name, secret, is_admin) = match words[..] {
                [] => continue,
                [name, secret] if !name.ends_with(':') && !secret.eq_ignore_ascii_case("admin") => {
                    (name, secret, false)
                }
                [name, secret, role] if role.eq_ignore_ascii_case("admin") && secret != "=" => (name, secret, true),
                _ => bail!(
                    "{} line {number}: expected NAME SECRET, or NAME SECRET admin",
                    path.display()
                ),
            };
            if keys
                .insert(
                    name.to_owned(),
                    Key {
                        secret: Hmac::new_from_slice(secret.as_bytes())?,
                        is_admin,
                        line: number,
                    },
                )
                .is_some()
            {
                bail!("{} line {number}: key {name} is there already", path.display());
            }
        }
        if keys.is_empty() {
            bail!(
                "{} has no key; a line is NAME SECRET, or NAME SECRET admin",
                path.display()
            );
        }
        Ok(Self(keys))
    }

    /// Signs a replica's request to its master, which must know the same first key.
    pub fn sign(&self, frame: Frame) -> Frame {
        let (name, key) = self.0.iter().min_by_key(|(_, key)| key.line).expect("there is a key");
        let frame = frame.with(ACCESS_KEY, name);
        let digest = key.digest(frame.fields.iter().map(|(name, value)| (*name, value.as_str())), &[]);
        frame.with(SIGNATURE, BASE64_STANDARD.encode(digest.finalize().into_bytes()))
    }

    /// As much of [`Self::check`] as can be done before the body has come.
    pub fn check_name(&self, request: &Request<'_>) -> Result<(), Refusal> {
        if request.field(ACCESS_KEY).is_some_and(|name| self.0.contains_key(name)) {
            Ok(())
        } else {
            self.check(request, Need::Key)
        }
    }

    pub fn check(&self, request: &Request<'_>, need: Need) -> Result<(), Refusal> {
        let deny = |reason: &str| Err(Refusal::new(response::DENIED, reason));
        if need == Need::Nothing {
            return Ok(());
        }
        let (Some(name), Some(signature)) = (request.field(ACCESS_KEY), request.field(SIGNATURE)) else {
            return deny("this broker wants requests signed with an access key");
        };
        let is_signed = |field: &str| match field {
            SIGNATURE => false,
            "_UNIQUE_KEY_QUERY" => request.version > LAST_WITH_UNSIGNED_QUERY,
            "SecurityToken" => request.language != "GO",
            _ => true,
        };
        let fields = request
            .fields
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .filter(|(name, _)| is_signed(name));
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        match self
            .0
            .get(name)
            .filter(|key| key.digest(fields, &request.body).verify_slice(&signature).is_ok())
        {
            None => deny("the access key is unknown, or the signature is wrong"),
            Some(key) if need == Need::AdminKey && !key.is_admin => deny("this request needs an admin's access key"),
            Some(_) => Ok(()),
        }
    }
}

impl Key {
    fn digest<'a>(&self, fields: impl Iterator<Item = (&'a str, &'a str)>, body: &[u8]) -> Hmac<Sha1> {
        let mut fields: Vec<_> = fields.collect();
        fields.sort_by_key(|(name, _)| *name);
        fields
            .iter()
            .fold(self.secret.clone(), |digest, (_, value)| digest.chain_update(value))
            .chain_update(body)
    }
}
