//! The clients that call, by the ids that they give themselves. A client outlives its connections.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;

use super::message::{self, TransactionId};
use super::schema::{RecoverOrphanedTransactionCommand, Resource, Settings, Status, TelemetryCommand};
use crate::Record;
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::members::check_name_len;
use crate::broker::core::names::REAL_TOPIC;
use crate::broker::core::peer::{Notice, NoticeSink, Peer};
use crate::broker::core::pop::Renewals;
use crate::broker::net::traffic::Traffic;

/// About what a client takes, beside its settings and its renewals.
const CLIENT_BYTES: usize = 2048;

/// A command for a client's telemetry stream, with the charge for its memory.
pub struct Command {
    pub content: TelemetryCommand,
    pub _charge: Option<Charge>,
}

/// The way into a client's newest telemetry stream, if it has opened one.
type Telemetry = Arc<Mutex<Option<mpsc::Sender<Box<Command>>>>>;

pub struct Client {
    pub id: String,
    /// The id, after the name of the client's access key. No client can thus speak for one that has another key.
    qualified_id: String,
    /// The client as it first called.
    pub caller: Caller,
    pub peer: Arc<Peer>,
    pub telemetry: Telemetry,
    /// What the client has last said of itself, with the charge for that. A client may call before it has.
    pub settings: Mutex<Option<(Settings, Charge)>>,
    pub renewals: Mutex<Renewals>,
    /// When the client last called, by the clock's elapsed time.
    pub heard_at: Mutex<Duration>,
    _charge: Charge,
}

pub struct Clients {
    by_id: RwLock<HashMap<String, Arc<Client>>>,
    /// For the clients, their settings and their telemetry streams.
    pub memory: Budget,
    renewal_memory: Budget,
    reply_bytes: Budget,
    max_body_len: usize,
}

impl Clients {
    pub fn new(client_memory: &Budget, traffic: &Traffic, max_body_len: usize) -> Self {
        Self {
            by_id: RwLock::default(),
            memory: client_memory.half(),
            renewal_memory: client_memory.half(),
            reply_bytes: traffic.reply_bytes.clone(),
            max_body_len,
        }
    }

    /// The client with this id, which has called from `address` at the elapsed time `now`.
    pub fn hear(&self, caller: &Caller, id: &str, address: SocketAddr, now: Duration) -> Result<Arc<Client>> {
        let qualified_id = caller
            .key_name()
            .map_or(Cow::Borrowed(id), |name| format!("{name} {id}").into());
        if let Some(client) = self.by_id.read().get(&*qualified_id) {
            *client.heard_at.lock() = now;
            return Ok(client.clone());
        }
        check_name_len("a client id", id)?;
        let telemetry = Telemetry::default();
        let checks = TransactionChecks {
            telemetry: telemetry.clone(),
            reply_bytes: self.reply_bytes.clone(),
            max_body_len: self.max_body_len,
        };
        let client = Arc::new(Client {
            id: id.to_owned(),
            qualified_id: qualified_id.to_string(),
            caller: caller.clone(),
            peer: Arc::new(Peer::new(address, checks)),
            telemetry,
            settings: Mutex::default(),
            renewals: Mutex::new(Renewals::new(&self.renewal_memory)),
            heard_at: Mutex::new(now),
            _charge: self.charge(CLIENT_BYTES + 3 * qualified_id.len())?,
        });
        Ok(self
            .by_id
            .write()
            .entry(qualified_id.into_owned())
            .or_insert(client)
            .clone())
    }

    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let charge = self.memory.charge(bytes);
        charge.ok_or(BrokerError::busy("there are too many clients (maxBrokerMemory)"))
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.read().values().cloned().collect()
    }

    pub fn forget(&self, client: &Client) {
        self.by_id.write().remove(&client.qualified_id);
    }
}

/// Passes the core's questions about transactions to a producer. gRPC has no other notice.
struct TransactionChecks {
    telemetry: Telemetry,
    reply_bytes: Budget,
    max_body_len: usize,
}

impl TransactionChecks {
    fn command(&self, half: &Record<'_>) -> Option<Command> {
        let topic = Resource {
            name: half.property(REAL_TOPIC)?.to_owned(),
            ..Resource::default()
        };
        let id = TransactionId {
            queue_offset: half.queue_offset(),
            log_offset: half.log_offset(),
        };
        let message = message::from_record(half, topic, self.max_body_len);
        let charge = self
            .reply_bytes
            .charge(size_of::<Command>() + half.as_bytes().len() + message.body.len())?;
        let content = TelemetryCommand {
            status: Some(Status::ok()),
            recover_orphaned_transaction_command: Some(RecoverOrphanedTransactionCommand {
                message: Some(message),
                transaction_id: id.encode(),
            }),
            ..TelemetryCommand::default()
        };
        Some(Command {
            content,
            _charge: Some(charge),
        })
    }
}

impl NoticeSink for TransactionChecks {
    fn send(&self, notice: Notice<'_>) -> bool {
        let Notice::CheckTransaction { half, .. } = notice else {
            return true;
        };
        let Some(stream) = self.telemetry.lock().clone() else {
            return false;
        };
        self.command(half)
            .is_some_and(|command| stream.try_send(Box::new(command)).is_ok())
    }
}
