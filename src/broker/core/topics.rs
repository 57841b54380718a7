//! The topics that clients may use. Their settings are in the store's table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::error::{BrokerError, Result};
use super::groups::Groups;
use super::names::{self, DEAD_LETTER_PREFIX, DEDUP_ATTRIBUTE, MESSAGE_TYPE_ATTRIBUTE, TEMPLATE_TOPIC};
use super::route_changes::RouteChanges;
use super::settings::{CreationSettings, CurrentSettings, INHERIT, READ, WRITE};
use crate::{Config, Error, Message, MetadataFile, Store};

/// The member of `topics.json` that has the topics.
pub const TOPIC_TABLE: &str = "topicConfigTable";

/// RocketMQ's `TopicMessageType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
    Priority,
    Lite,
}

impl MessageType {
    pub const ALL: [Self; 6] = [
        Self::Normal,
        Self::Fifo,
        Self::Delay,
        Self::Transaction,
        Self::Priority,
        Self::Lite,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "NORMAL",
            Self::Fifo => "FIFO",
            Self::Delay => "DELAY",
            Self::Transaction => "TRANSACTION",
            Self::Priority => "PRIORITY",
            Self::Lite => "LITE",
        }
    }

    /// `None` for `MIXED`, and for any other name that declares no single type.
    fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }
}

/// A topic as clients see it.
#[derive(Clone, Copy, Debug)]
pub struct TopicInfo {
    pub read_queues: u32,
    pub write_queues: u32,
    /// RocketMQ's `perm` bits.
    pub permission: u8,
    /// False for a topic that its first message will create.
    pub exists: bool,
    pub is_deduplicated: bool,
    /// RocketMQ's `order` flag.
    pub is_ordered: bool,
    /// The one type of message that gRPC clients may send, if the topic declares one.
    pub message_type: Option<MessageType>,
    /// A topic that only the application's puts have made may have had a route with this many queues before that.
    earlier_queues: u32,
}

impl TopicInfo {
    pub fn new(queues: u32, permission: u8) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            permission,
            exists: true,
            is_deduplicated: false,
            is_ordered: false,
            message_type: None,
            earlier_queues: 0,
        }
    }

    fn to_be_created(queues: u32) -> Self {
        Self {
            exists: false,
            ..Self::new(queues, READ | WRITE)
        }
    }

    /// How many queues can be read.
    pub fn readable_queues(self) -> u32 {
        self.read_queues.max(self.earlier_queues)
    }

    /// How many queues there are, for reading or for writing.
    pub fn all_queues(self) -> u32 {
        self.readable_queues().max(self.write_queues)
    }

    pub(super) fn check_readable(self, name: &str) -> Result<()> {
        if self.permission & READ == 0 {
            return Err(BrokerError::denied(format!(
                "topic {name:?} cannot be read: its perm forbids it"
            )));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_writable(self, name: &str) -> Result<()> {
        if self.permission & WRITE == 0 || self.write_queues == 0 {
            return Err(BrokerError::denied(format!(
                "topic {name:?} takes no messages: its perm forbids it"
            )));
        }
        Ok(())
    }

    /// The row that the topic would have in `topics.json`.
    pub fn to_json(self, name: &str) -> Value {
        json!({
            "topicName": name,
            "readQueueNums": self.read_queues,
            "writeQueueNums": self.write_queues,
            "perm": self.permission,
            "order": false,
            "topicFilterType": "SINGLE_TAG",
            "topicSysFlag": 0,
            "attributes": {},
        })
    }
}

pub struct Topics {
    store: Store,
    groups: Arc<Groups>,
    settings: Arc<CurrentSettings>,
    /// A topic that was deleted beyond this log offset gets no route until it is created again.
    log_end_at_start: u64,
    pub route_changes: RouteChanges,
    /// Whether `mqadmin wipeWritePerm` has taken writing out of the routes that this broker itself gives to clients.
    is_write_perm_wiped: AtomicBool,
    /// Its first reply creates this topic, whatever the settings say.
    reply_topic: String,
    /// Knows which names the store takes.
    name_rules: Config,
}

impl Topics {
    pub fn new(store: &Store, groups: &Arc<Groups>, settings: &Arc<CurrentSettings>, cluster: &str) -> Result<Self> {
        // A table that cannot be read must stop the start, and not each request.
        store.topic_settings(TEMPLATE_TOPIC)?;
        Ok(Self {
            store: store.clone(),
            groups: groups.clone(),
            settings: settings.clone(),
            log_end_at_start: store.status().written,
            route_changes: RouteChanges::default(),
            is_write_perm_wiped: AtomicBool::new(false),
            reply_topic: names::reply_topic(cluster),
            name_rules: Config::default(),
        })
    }

    /// The topic, if it exists.
    #[inline]
    pub(super) fn find(&self, name: &str) -> Result<Option<TopicInfo>> {
        if name == TEMPLATE_TOPIC {
            return Ok(self.template());
        }
        let Some(row) = self.store.topic_settings(name)? else {
            return self.find_without_row(name);
        };
        let dedup_attribute = row.attribute(DEDUP_ATTRIBUTE);
        Ok(Some(TopicInfo {
            write_queues: row.write_queues,
            is_ordered: row.ordered,
            message_type: row.attribute(MESSAGE_TYPE_ATTRIBUTE).and_then(MessageType::from_name),
            is_deduplicated: dedup_attribute.is_some_and(|text| text.trim().eq_ignore_ascii_case("true")),
            ..TopicInfo::new(row.read_queues, row.permission)
        }))
    }

    /// Finds a topic that has messages but no settings, because they were put straight into the store.
    fn find_without_row(&self, name: &str) -> Result<Option<TopicInfo>> {
        let topic = match self.store.topic(name) {
            Err(Error::CatchingUp) => None,
            topic => topic?,
        };
        Ok(topic.map(|topic| TopicInfo {
            earlier_queues: self.creation().default_queues,
            ..TopicInfo::new(topic.queues, READ | WRITE)
        }))
    }

    pub fn creation(&self) -> CreationSettings {
        self.settings.get().creation
    }

    fn template(&self) -> Option<TopicInfo> {
        let settings = self.creation();
        let template = TopicInfo::new(settings.max_asked_queues, READ | WRITE | INHERIT);
        settings.creates_topics.then_some(template)
    }

    pub fn check_name(&self, name: &str) -> Result<()> {
        let checked = self.name_rules.check_message(&Message::new(name, b""));
        checked.map_err(|error| BrokerError::invalid_name(error.to_string()))
    }

    /// Whether a producer that creates the topic has a say in its number of queues.
    pub(super) fn has_chosen_size(&self, name: &str) -> bool {
        names::group_of_topic(name).is_none() && name != self.reply_topic
    }

    pub fn existing(&self, name: &str) -> Result<TopicInfo> {
        self.find(name)?.ok_or_else(|| BrokerError::unknown_topic(name, None))
    }

    /// The topic, or what it will be once a message has created it.
    #[inline]
    pub fn existing_or_new(&self, name: &str) -> Result<TopicInfo> {
        match self.find(name)? {
            Some(topic) => Ok(topic),
            None => self.new_topic(name),
        }
    }

    pub(super) fn new_topic(&self, name: &str) -> Result<TopicInfo> {
        let settings = self.creation();
        let refuse = |reason| Err(BrokerError::unknown_topic(name, reason));
        if let Err(error) = self.check_name(name) {
            return refuse(Some(&format!("cannot be created: {error}")));
        }
        if names::is_internal_topic(name) {
            return refuse(None);
        }
        if name == self.reply_topic {
            return Ok(TopicInfo::to_be_created(1));
        }
        let group = names::group_of_topic(name);
        if let Some(group) = group
            && self.groups.exists(group)?
            && self.groups.table_limits.has_room_for_topic_of_group()
        {
            return Ok(TopicInfo::to_be_created(1));
        }
        let count = self.store.topic_count() + usize::from(self.template().is_some());
        if count >= settings.max_count {
            refuse(Some("there are too many (maxAutoCreated)"))
        } else if self.groups.table_limits.is_full(MetadataFile::Topics) {
            refuse(Some("the table of topics is full (maxBrokerMemory)"))
        } else if group.is_some() && settings.creates_groups {
            Ok(TopicInfo::to_be_created(1))
        } else if settings.creates_topics {
            Ok(TopicInfo::to_be_created(settings.default_queues))
        } else {
            refuse(Some("autoCreateTopicEnable is off"))
        }
    }

    /// The topic as a route shows it. A topic that is yet to be created has a route too, since a consumer that found
    /// none would give up, or wait half a minute.
    pub fn route(&self, name: &str) -> Result<TopicInfo> {
        let topic = self.existing_or_new(name)?;
        let was_deleted = || self.store.deleted_at(name) > Some(self.log_end_at_start);
        if !topic.exists && was_deleted() {
            return Err(BrokerError::unknown_topic(name, None));
        }
        Ok(TopicInfo {
            permission: self.route_permission(topic.permission),
            ..topic
        })
    }

    /// The route that this broker itself gives to a client, in either protocol.
    pub fn client_route(&self, name: &str) -> Result<TopicInfo> {
        let mut topic = self.route(name)?;
        if self.is_write_perm_wiped.load(Relaxed) {
            topic.permission &= !WRITE;
        }
        Ok(topic)
    }

    /// Takes writing out of every [client's route](Self::client_route), or puts it back. The change lasts until the broker stops.
    pub fn set_write_perm_wiped(&self, is_wiped: bool) {
        self.is_write_perm_wiped.store(is_wiped, Relaxed);
    }

    /// The route that a NameServer would give. Tools ask for that of a dead-letter topic to learn if there are dead letters.
    pub fn name_server_route(&self, name: &str) -> Result<TopicInfo> {
        let topic = self.client_route(name)?;
        if !topic.exists && name.starts_with(DEAD_LETTER_PREFIX) {
            return Err(BrokerError::unknown_topic(name, None));
        }
        Ok(topic)
    }

    /// What routes offer of a topic's `perm` bits, which is no more than `brokerPermission` allows.
    pub fn route_permission(&self, topic_permission: u8) -> u8 {
        topic_permission & (self.settings.get().permission | INHERIT)
    }

    /// The name of every topic. This may wait for the disk.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = self.store.topics()?.into_iter().map(|topic| topic.name).collect();
        names.retain(|name| name != TEMPLATE_TOPIC);
        names.extend(self.template().map(|_| TEMPLATE_TOPIC.to_owned()));
        Ok(names)
    }

    /// An existing topic's row in `topics.json`, or the row that it would have.
    pub fn export_one(&self, name: &str) -> Result<String> {
        let topic = self.existing(name)?;
        match self.store.topic_settings(name)? {
            Some(row) if name != TEMPLATE_TOPIC => Ok(row.to_json()),
            _ => Ok(topic.to_json(name).to_string()),
        }
    }

    /// `topics.json`, with a row added for each topic that has none. This may wait for the disk.
    pub fn export_all(&self) -> Result<Value> {
        let text = self.store.export_metadata(MetadataFile::Topics)?;
        let mut file: Value = serde_json::from_str(&text).unwrap_or_default();
        drop(text);
        let mut rows = match file[TOPIC_TABLE].take() {
            Value::Object(rows) => rows,
            _ => serde_json::Map::new(),
        };
        rows.remove(TEMPLATE_TOPIC);
        for name in self.names()? {
            if !rows.contains_key(&name)
                && let Some(topic) = self.find(&name)?
            {
                let row = topic.to_json(&name);
                rows.insert(name, row);
            }
        }
        file[TOPIC_TABLE] = Value::Object(rows);
        Ok(file)
    }

    pub(super) fn announce_change(&self) {
        self.route_changes.announce();
    }
}
