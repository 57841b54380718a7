//! Who has signed in. Sessions are only in memory, so a restart signs everyone out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use hyper::header::COOKIE;
use parking_lot::Mutex;

use crate::Clock;
use crate::broker::core::acl::{Account, Secret};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A further sign-in with the same key ends that key's oldest session.
const MAX_SESSIONS_OF_KEY: usize = 32;

struct Session {
    account: Arc<Account>,
    /// The session ends when this secret is no longer the account's.
    secret: Secret,
    /// By the clock's elapsed time.
    ends_at: Duration,
}

pub struct Sessions {
    clock: Clock,
    by_token: Mutex<HashMap<String, Session>>,
}

impl Sessions {
    pub fn new(clock: &Clock) -> Self {
        Self {
            clock: clock.clone(),
            by_token: Mutex::default(),
        }
    }

    /// Returns the token of a new session.
    pub(super) fn start(&self, account: Arc<Account>, secret: Secret) -> Result<String, getrandom::Error> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        let token = hex::encode(random);
        let now = self.clock.elapsed();
        let mut by_token = self.by_token.lock();
        by_token.retain(|_, session| now < session.ends_at);
        let is_of_key = |session: &&Session| session.account.name() == account.name();
        let ends: Vec<Duration> = by_token
            .values()
            .filter(is_of_key)
            .map(|session| session.ends_at)
            .collect();
        if let Some(first_end) = ends.iter().min().filter(|_| ends.len() >= MAX_SESSIONS_OF_KEY) {
            by_token.retain(|_, session| !(is_of_key(&&*session) && session.ends_at == *first_end));
        }
        let session = Session {
            account,
            secret,
            ends_at: now + LIFETIME,
        };
        by_token.insert(token.clone(), session);
        Ok(token)
    }

    pub(super) fn account_of(&self, token: &str) -> Option<Arc<Account>> {
        let by_token = self.by_token.lock();
        let session = by_token.get(token)?;
        let is_valid = self.clock.elapsed() < session.ends_at && session.account.has_secret(&session.secret);
        is_valid.then(|| session.account.clone())
    }

    pub(super) fn end(&self, token: &str) {
        self.by_token.lock().remove(token);
    }
}

pub fn cookie(token: &str, port: u16, has_tls: bool) -> String {
    let secure = if has_tls { "; Secure" } else { "" };
    format!("mqstore-{port}={token}; Path=/; HttpOnly; SameSite=Strict{secure}")
}

pub fn token_in(headers: &HeaderMap, port: u16) -> Option<&str> {
    let prefix = format!("mqstore-{port}=");
    let mut cookies = headers.get(COOKIE)?.to_str().ok()?.split(';');
    cookies.find_map(|cookie| cookie.trim().strip_prefix(&prefix))
}
