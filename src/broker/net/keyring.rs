//! Checking signatures against the accounts' secrets. Both protocols sign with HMAC-SHA1, each over other bytes.

use std::net::SocketAddr;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::broker::core::acl::{Account, Accounts, Secret};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::event_log::EventLog;

/// A signature that is being computed.
pub type Digest = Hmac<Sha1>;

pub fn digest_under(secret: &[u8]) -> Digest {
    Digest::new_from_slice(secret).expect("HMAC takes a key of any length")
}

pub struct Keyring {
    pub accounts: Arc<Accounts>,
    pub events: Arc<EventLog>,
}

impl Keyring {
    /// The account `name`, if `signature` is that account's over the bytes that `add_signed` adds.
    pub fn verify(
        &self,
        client: SocketAddr,
        name: &str,
        signature: &[u8],
        add_signed: impl Fn(Digest) -> Digest,
    ) -> Result<Arc<Account>> {
        let has_signed = |secret: &[u8]| add_signed(digest_under(secret)).verify_slice(signature).is_ok();
        self.admit(client, name, |account| account.has_secret_that(has_signed))
    }

    /// The account `name`, if it has this secret.
    pub fn sign_in(&self, client: SocketAddr, name: &str, secret: &Secret) -> Result<Arc<Account>> {
        self.admit(client, name, |account| account.has_secret(secret))
    }

    fn admit(&self, client: SocketAddr, name: &str, is_proven: impl Fn(&Account) -> bool) -> Result<Arc<Account>> {
        let cause = match self.accounts.find(name) {
            Some(account) if is_proven(&account) => return Ok(account),
            Some(_) => &format!("it has a wrong secret for key {name:?}"),
            // The name may be a secret that was typed into the wrong field.
            None => "its key is unknown or disabled",
        };
        self.log_failure(client, cause);
        Err(BrokerError::denied(
            "the access key is unknown, or the signature is wrong",
        ))
    }

    pub fn refuse_unsigned(&self, client: SocketAddr) -> BrokerError {
        self.log_failure(client, "its request is not signed");
        BrokerError::denied("this broker wants requests signed with an access key")
    }

    fn log_failure(&self, client: SocketAddr, cause: &str) {
        self.events
            .refusal(format_args!("a client at {client} has failed to sign in: {cause}"));
    }
}
