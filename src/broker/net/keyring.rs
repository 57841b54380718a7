//! The access keys, ready to check signatures. Both protocols sign with HMAC-SHA1, each over other bytes.

use std::collections::HashMap;

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::broker::core::acl::{AccessKey, Privilege};
use crate::broker::core::error::{BrokerError, Result};

/// A signature that is being computed.
pub type Digest = Hmac<Sha1>;

struct Key {
    secret: Digest,
    privilege: Privilege,
}

pub struct Keyring {
    by_name: HashMap<String, Key>,
    /// The name of the key that signs this broker's own requests.
    own_name: String,
}

impl Keyring {
    /// Returns `None` if there is no key.
    pub fn new(keys: &[AccessKey]) -> Result<Option<Self>> {
        let mut by_name = HashMap::new();
        for given in keys {
            let name = &given.name;
            let key = Key {
                secret: Digest::new_from_slice(given.secret.as_bytes()).expect("HMAC takes a key of any length"),
                privilege: given.privilege,
            };
            if by_name.insert(name.clone(), key).is_some() {
                return Err(BrokerError::invalid_config(format!(
                    "access key {name:?} is given twice"
                )));
            }
        }
        Ok(keys.first().map(|first| Self {
            by_name,
            own_name: first.name.clone(),
        }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn own_name(&self) -> &str {
        &self.own_name
    }

    /// An empty digest under this broker's own key.
    pub fn own_digest(&self) -> Digest {
        self.by_name[&self.own_name].secret.clone()
    }

    /// The privilege of the key `name`, if `signature` is that key's over the bytes that `add_signed` adds.
    pub fn verify(&self, name: &str, signature: &[u8], add_signed: impl FnOnce(Digest) -> Digest) -> Result<Privilege> {
        let has_signed = |key: &&Key| add_signed(key.secret.clone()).verify_slice(signature).is_ok();
        match self.by_name.get(name).filter(has_signed) {
            Some(key) => Ok(key.privilege),
            None => Err(BrokerError::denied(
                "the access key is unknown, or the signature is wrong",
            )),
        }
    }
}

pub fn unsigned() -> BrokerError {
    BrokerError::denied("this broker wants requests signed with an access key")
}
