//! RocketMQ's signed requests: an HMAC-SHA1 of the fields' values in the order of their names, and of the body.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Mac;
use smallvec::SmallVec;

use super::wire::{Frame, Prefix, RawText, Request, Scan};
use crate::broker::core::acl::{AccessKey, Account};
use crate::broker::core::error::Result;
use crate::broker::net::keyring::{Digest, Keyring, digest_under};

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
const UNIQUE_KEY_QUERY: &str = "_UNIQUE_KEY_QUERY";
const SECURITY_TOKEN: &str = "SecurityToken";
/// The bytes of an HMAC-SHA1.
const SIGNATURE_LEN: usize = 20;
/// Clients up to this version add [`UNIQUE_KEY_QUERY`] after they have signed.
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
        self.0
            .verify(client, name, &signature, |digest| add_request(digest, request))
    }

    /// Like [`Self::verify`], for a whole frame whose header can be [scanned](Scan). This logs nothing, and returns
    /// `None` wherever `verify` must have the last word.
    pub fn verify_in_place(&self, frame: &[u8]) -> Option<Arc<Account>> {
        let signed = SignedFrame::scan(frame)?;
        let account = self.0.accounts.find(signed.key_name)?;
        account
            .has_secret_that(|secret| signed.is_signed_by(secret))
            .then_some(account)
    }
}

/// What a signature says, and what it covers.
struct SignedFrame<'a> {
    key_name: &'a str,
    signature: [u8; SIGNATURE_LEN],
    /// All fields but the signature, in the order of their names.
    fields: SmallVec<[(&'a str, RawText<'a>); 16]>,
    body: &'a [u8],
}

impl<'a> SignedFrame<'a> {
    fn scan(frame: &'a [u8]) -> Option<Self> {
        let prefix = Prefix::parse(frame.first_chunk()?).ok()?;
        let body = frame.get(prefix.header_end..prefix.frame_len)?;
        let mut key_name = None;
        let mut signature_text = None;
        let mut fields = SmallVec::<[_; 16]>::new();
        Scan::start(prefix, frame)?.finish(|name, value| {
            let is_usual = match name {
                SIGNATURE => return signature_text.replace(value.plain()?).is_none().then_some(()),
                ACCESS_KEY => key_name.replace(value.plain()?).is_none(),
                // Whether these are signed depends on the client.
                UNIQUE_KEY_QUERY | SECURITY_TOKEN => false,
                _ => true,
            };
            is_usual.then(|| fields.push((name, value)))
        })?;
        fields.sort_by_key(|(name, _)| *name);
        let mut signature = [0; SIGNATURE_LEN];
        let signature_len = BASE64_STANDARD.decode_slice(signature_text?, &mut signature).ok()?;
        (signature_len == SIGNATURE_LEN).then_some(Self {
            key_name: key_name?,
            signature,
            fields,
            body,
        })
    }

    fn is_signed_by(&self, secret: &[u8]) -> bool {
        let mut digest = digest_under(secret);
        for (_, value) in &self.fields {
            value.for_each_piece(|piece| digest.update(piece));
        }
        digest.chain_update(self.body).verify_slice(&self.signature).is_ok()
    }
}

fn add_request(digest: Digest, request: &Request<'_>) -> Digest {
    let fields = request.fields.iter().map(|(name, value)| (&**name, &**value));
    let signed_fields = fields.filter(|(name, _)| is_signed(request, name));
    add_signed(digest, signed_fields, &request.body)
}

fn is_signed(request: &Request<'_>, field: &str) -> bool {
    match field {
        SIGNATURE => false,
        UNIQUE_KEY_QUERY => request.version > LAST_WITH_UNSIGNED_QUERY,
        SECURITY_TOKEN => request.language != "GO",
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::core::acl::Secret;

    /// Whether the general parser finds `frame` signed by `secret`, and if so under which key's name.
    fn general_signer(frame: &[u8], secret: &[u8]) -> Option<String> {
        let prefix = Prefix::parse(frame.first_chunk()?).ok()?;
        let request = Request::parse(prefix, frame.get(..prefix.frame_len)?).ok()?;
        let signature = BASE64_STANDARD.decode(request.field(SIGNATURE)?).ok()?;
        add_request(digest_under(secret), &request)
            .verify_slice(&signature)
            .ok()?;
        request.field(ACCESS_KEY).map(str::to_owned)
    }

    #[test]
    fn a_signature_that_passes_in_place_passes_the_general_check() {
        let key = AccessKey {
            name: "app".to_owned(),
            secret: Secret("s3cret".to_owned()),
            is_admin: false,
        };
        let send = Frame::new(310).with("i", "TAGS\u{1}é\u{2}").with("b", "orders");
        let frame = sign(&key, send.with("e", 0).bytes("body")).to_request(Some(1));
        let quick_signer = |frame: &[u8], secret: &[u8]| {
            let signed = SignedFrame::scan(frame).filter(|signed| signed.is_signed_by(secret))?;
            Some(signed.key_name.to_owned())
        };
        assert_eq!(quick_signer(&frame, b"s3cret").as_deref(), Some("app"));
        assert_eq!(quick_signer(&frame, b"other"), None);
        for at in 0..frame.len() {
            for byte in *b"\"\\,12=Ab\x01\xff" {
                let mut changed = frame.clone();
                changed[at] = byte;
                if let Some(name) = quick_signer(&changed, b"s3cret") {
                    let shown = String::from_utf8_lossy(&changed);
                    assert_eq!(general_signer(&changed, b"s3cret"), Some(name), "{shown}");
                }
            }
        }
    }
}
