//! RocketMQ's signed requests: an HMAC-SHA1 of the fields' values in the order of their names, and of the body.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Mac;

use super::wire::{Frame, Request};
use crate::broker::core::acl::Privilege;
use crate::broker::core::error::Result;
use crate::broker::net::keyring::{Digest, Keyring, unsigned};

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Clients up to this version add `_UNIQUE_KEY_QUERY` after they have signed.
const LAST_WITH_UNSIGNED_QUERY: i32 = 399;

pub struct Signatures(pub Arc<Keyring>);

impl Signatures {
    /// Signs a replica's request to its master, which must know this broker's first key.
    pub fn sign(&self, frame: Frame) -> Frame {
        let frame = frame.with(ACCESS_KEY, self.0.own_name());
        let fields = frame.fields.iter().map(|(name, value)| (*name, value.as_str()));
        let digest = add_signed(self.0.own_digest(), fields, &[]);
        frame.with(SIGNATURE, BASE64_STANDARD.encode(digest.finalize().into_bytes()))
    }

    /// Checks as much as can be checked before the body has come: that the request names a key.
    pub fn check_key_name(&self, request: &Request<'_>) -> Result<()> {
        if request.field(ACCESS_KEY).is_some_and(|name| self.0.has(name)) {
            return Ok(());
        }
        self.verify(request).map(drop)
    }

    /// Returns the privilege of the key that has signed the request.
    pub fn verify(&self, request: &Request<'_>) -> Result<Privilege> {
        let (Some(name), Some(signature)) = (request.field(ACCESS_KEY), request.field(SIGNATURE)) else {
            return Err(unsigned());
        };
        let fields = request.fields.iter().map(|(name, value)| (&**name, &**value));
        let signed_fields = fields.filter(|(name, _)| is_signed(request, name));
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        self.0.verify(name, &signature, |digest| {
            add_signed(digest, signed_fields, &request.body)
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
