//! RocketMQ's signed requests: an HMAC-SHA1 of the fields' values in the order of their names, and of the body.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Mac;

use super::wire::{Frame, Request};
use crate::broker::core::acl::{AccessKey, Account};
use crate::broker::core::error::Result;
use crate::broker::net::keyring::{Digest, Keyring, digest_under};

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Clients up to this version add `_UNIQUE_KEY_QUERY` after they have signed.
const LAST_WITH_UNSIGNED_QUERY: i32 = 399;

pub struct Signatures(pub Arc<Keyring>);

pub fn sign(key: &AccessKey, frame: Frame) -> Frame {
    let frame = frame.with(ACCESS_KEY, &key.name);
    let fields = frame.fields.iter().map(|(name, value)| (*name, value.as_str()));
    let body = frame.body.pieces().next().unwrap_or_default();
    let digest = add_signed(digest_under(key.secret.0.as_bytes()), fields, body);
    frame.with(SIGNATURE, BASE64_STANDARD.encode(digest.finalize().into_bytes()))
}

impl Signatures {
    /// Signs a request to another broker, which must know this broker's first key.
    pub fn sign(&self, frame: Frame) -> Frame {
        match self.0.accounts.signing_key() {
            Some(key) => sign(&key, frame),
            None => frame,
        }
    }

    /// Checks as much as can be checked before the body has come: that the request names a key.
    pub fn check_key_name(&self, client: SocketAddr, request: &Request<'_>) -> Result<()> {
        if request
            .field(ACCESS_KEY)
            .and_then(|name| self.0.accounts.find(name))
            .is_some()
        {
            return Ok(());
        }
        self.verify(client, request).map(drop)
    }

    /// Returns the account whose secret has signed the request.
    pub fn verify(&self, client: SocketAddr, request: &Request<'_>) -> Result<Arc<Account>> {
        let (Some(name), Some(signature)) = (request.field(ACCESS_KEY), request.field(SIGNATURE)) else {
            return Err(self.0.refuse_unsigned(client));
        };
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        self.0.verify(client, name, &signature, |digest| {
            let fields = request.fields.iter().map(|(name, value)| (&**name, &**value));
            add_signed(
                digest,
                fields.filter(|(name, _)| is_signed(request, name)),
                &request.body,
            )
        })
    }
}

fn is_signed(request: &Request<'_>, field: &str) -> bool {
    match field {
        SIGNATURE => false,
        "_UNIQUE_KEY_QUERY" => request.version > LAST_WITH_UNSIGNED_QUERY,
        "SecurityToken" => request.language != "GO",
        _ => true,
    }
}

fn add_signed<'a>(mut digest: Digest, fields: impl Iterator<Item = (&'a str, &'a str)>, body: &[u8]) -> Digest {
    let mut fields: Vec<(&str, &str)> = fields.collect();
    fields.sort_by_key(|(name, _)| *name);
    for (_, value) in fields {
        digest.update(value.as_bytes());
    }
    digest.chain_update(body)
}
