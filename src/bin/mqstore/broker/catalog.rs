//! The topics and groups that clients may use, at hand in memory.
//!
//! This is a copy of the store's tables that a socket's worker can read without waiting, with the topics and groups
//! added that clients are about to create. On a master every change passes through it. A replica's tables change with
//! its log, so there it is refreshed.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use mqstore::{Config, Error, Message, MetadataFile, Store, TopicOptions};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::names::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX, TEMPLATE_TOPIC};
use super::settings::BrokerSettings;
use super::wire::Refusal;
use super::wire::codes::response;

pub const TOPIC_TABLE: &str = "topicConfigTable";
pub const GROUP_TABLE: &str = "subscriptionGroupTable";
pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
const INHERIT: u8 = 1;
/// The most queues that a producer can ask for in a topic that it creates.
pub const TEMPLATE_QUEUES: u32 = 8;

#[derive(Clone, Copy)]
pub struct Topic {
    pub read_queues: u32,
    pub write_queues: u32,
    pub permission: u8,
    /// False for one that the first message will create.
    pub exists: bool,
}

impl Topic {
    fn with(queues: u32, exists: bool) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            permission: READ | WRITE,
            exists,
        }
    }

    pub fn to_json(self, name: &str) -> Value {
        json!({
            "topicName": name, "readQueueNums": self.read_queues, "writeQueueNums": self.write_queues,
            "perm": self.permission, "order": false, "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0, "attributes": {},
        })
    }
}

#[derive(Clone, Copy)]
pub struct Group {
    pub may_consume: bool,
    pub most_retries: i32,
    pub is_stored: bool,
}

impl Group {
    const USUAL: Self = Self {
        may_consume: true,
        most_retries: 16,
        is_stored: false,
    };
}

pub struct Catalog {
    store: Store,
    topics: RwLock<HashMap<String, Topic>>,
    groups: RwLock<HashMap<String, Group>>,
    /// Deleted since the start. They get no route until a message creates them again.
    deleted: Mutex<HashSet<String>>,
    /// Rises when the topics may have changed.
    pub version: watch::Sender<u64>,
    /// The store's `metadata_version` when its tables were last loaded whole.
    loaded_version: AtomicU64,
    /// Held during a change to the store's tables, which may wait for the replicas.
    changing: Mutex<()>,
    new_topic_queues: Option<u32>,
    creates_groups: bool,
    most_created: usize,
    /// Knows which names the store takes.
    rules: Config,
}

impl Catalog {
    pub fn open(store: &Store, settings: &BrokerSettings) -> mqstore::Result<Self> {
        let catalog = Self {
            store: store.clone(),
            topics: RwLock::default(),
            groups: RwLock::default(),
            deleted: Mutex::default(),
            version: watch::Sender::default(),
            loaded_version: AtomicU64::default(),
            changing: Mutex::default(),
            new_topic_queues: settings.creates_topics.then_some(settings.new_topic_queues),
            creates_groups: settings.creates_groups,
            most_created: settings.most_created,
            rules: Config::default(),
        };
        catalog.refresh().map(|()| catalog)
    }

    /// Whether the store's tables have changed since they were last loaded whole.
    pub fn is_stale(&self) -> bool {
        self.loaded_version.load(SeqCst) != self.store.metadata_version()
    }

    pub fn refresh(&self) -> mqstore::Result<()> {
        let _turn = self.changing.lock();
        self.load()
    }

    /// Has `change` change the store's topics or groups, and learns what it did.
    pub fn change<T>(&self, change: impl FnOnce(&Store) -> mqstore::Result<T>) -> mqstore::Result<T> {
        let _turn = self.changing.lock();
        let changed = change(&self.store);
        // A change that the replicas did not confirm has failed, but is made here all the same.
        let loaded = self.load();
        let changed = changed?;
        loaded.map(|()| changed)
    }

    fn load(&self) -> mqstore::Result<()> {
        let version = self.store.metadata_version();
        self.load_topics()?;
        self.load_groups()?;
        self.loaded_version.store(version, SeqCst);
        Ok(())
    }

    fn load_topics(&self) -> mqstore::Result<()> {
        let stated = self.exported(MetadataFile::Topics)?;
        let topic = |mqstore::Topic { name, queues, .. }| {
            let member =
                |member: &str, usual: u32| stated[TOPIC_TABLE][&name][member].as_u64().map_or(usual, |n| n as u32);
            let (read_queues, write_queues) = (member("readQueueNums", queues), member("writeQueueNums", queues));
            let permission = member("perm", (READ | WRITE).into()) as u8;
            (
                name,
                Topic {
                    read_queues,
                    write_queues,
                    permission,
                    exists: true,
                },
            )
        };
        let mut topics: HashMap<_, _> = self.store.topics()?.into_iter().map(topic).collect();
        topics.remove(TEMPLATE_TOPIC);
        if let Some(queues) = self.new_topic_queues {
            let template = Topic {
                permission: READ | WRITE | INHERIT,
                ..Topic::with(queues.max(TEMPLATE_QUEUES), true)
            };
            topics.insert(TEMPLATE_TOPIC.to_owned(), template);
        }
        *self.topics.write() = topics;
        self.version.send_modify(|version| *version += 1);
        Ok(())
    }

    fn load_groups(&self) -> mqstore::Result<()> {
        let stated = self.exported(MetadataFile::Groups)?;
        let group = |name: String| {
            let stated = &stated[GROUP_TABLE][&name];
            let most_retries = stated["retryMaxTimes"]
                .as_i64()
                .map_or(Group::USUAL.most_retries, |count| count as i32);
            (
                name,
                Group {
                    may_consume: stated["consumeEnable"] != false,
                    most_retries,
                    is_stored: !stated.is_null(),
                },
            )
        };
        *self.groups.write() = self.store.groups()?.into_iter().map(group).collect();
        Ok(())
    }

    pub fn exported(&self, file: MetadataFile) -> mqstore::Result<Value> {
        Ok(serde_json::from_str(&self.store.export_metadata(file)?).unwrap_or_default())
    }

    /// `topics.json`, with the topics too that have no settings.
    pub fn topics_json(&self) -> mqstore::Result<Value> {
        let mut file = self.exported(MetadataFile::Topics)?;
        let stated = file[TOPIC_TABLE].take();
        let entry = |(name, topic): (&String, &Topic)| {
            let stated = stated.get(name).filter(|_| name != TEMPLATE_TOPIC);
            (name.clone(), stated.cloned().unwrap_or_else(|| topic.to_json(name)))
        };
        file[TOPIC_TABLE] = Value::Object(self.topics.read().iter().map(entry).collect());
        Ok(file)
    }

    pub fn topic_names(&self) -> Vec<String> {
        self.topics.read().keys().cloned().collect()
    }

    pub fn existing_topic(&self, name: &str) -> Result<Topic, Refusal> {
        self.topics
            .read()
            .get(name)
            .copied()
            .filter(|topic| topic.exists)
            .ok_or_else(|| no_topic(name, ""))
    }

    /// The topic, or what it will be once a message has created it.
    pub fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        let topics = self.topics.read();
        if let Some(topic) = topics.get(name) {
            return Ok(*topic);
        }
        self.rules
            .check_message(&Message::new(name, b""))
            .map_err(|error| no_topic(name, &format!(": {error}")))?;
        let group = name
            .strip_prefix(RETRY_PREFIX)
            .or_else(|| name.strip_prefix(DEAD_LETTER_PREFIX));
        match self.new_topic_queues {
            _ if group.is_some_and(|group| self.groups.read().contains_key(group)) => Ok(Topic::with(1, false)),
            _ if names::is_internal(name) => Err(no_topic(name, "")),
            _ if topics.len() >= self.most_created => Err(no_topic(name, ", and there are too many (maxAutoCreated)")),
            _ if group.is_some() && self.creates_groups => Ok(Topic::with(1, false)),
            Some(queues) => Ok(Topic::with(queues, false)),
            None => Err(no_topic(name, ", and autoCreateTopicEnable is off")),
        }
    }

    /// A topic that is yet to be created has a route too, since a consumer that found none would
    /// give up, or wait half a minute.
    pub fn route(&self, name: &str) -> Result<Topic, Refusal> {
        let topic = self.topic(name)?;
        let is_gone = !topic.exists && (name.starts_with(DEAD_LETTER_PREFIX) || self.deleted.lock().contains(name));
        if is_gone { Err(no_topic(name, "")) } else { Ok(topic) }
    }

    /// Has a topic that is about to be created count towards the limit.
    pub fn expect_topic(&self, name: &str, queues: u32) {
        self.topics
            .write()
            .entry(name.to_owned())
            .or_insert(Topic::with(queues, false));
    }

    /// Creates the topic unless it is there.
    pub fn create_topic(&self, name: &str, queues: u32) -> mqstore::Result<()> {
        // A request for an existing topic must not wait for another's change.
        if self.existing_topic(name).is_ok() {
            return Ok(());
        }
        let _turn = self.changing.lock();
        if self.existing_topic(name).is_err() {
            let created = self.store.set_topic(name, &TopicOptions::default().queues(queues));
            allow_unconfirmed(created.map(drop))?;
            self.enter_topic(name, Topic::with(queues, true));
        }
        Ok(())
    }

    /// Gives a topic the queues and the permission of `topic`, and the other `options`.
    pub fn set_topic(&self, name: &str, topic: Topic, options: TopicOptions) -> mqstore::Result<()> {
        let options = options
            .queues(topic.read_queues)
            .write_queues(topic.write_queues)
            .permission(topic.permission);
        let _turn = self.changing.lock();
        let changed = self.store.set_topic(name, &options);
        if changed.is_ok() && name != TEMPLATE_TOPIC {
            self.enter_topic(name, topic);
            return Ok(());
        }
        let loaded = self.load();
        changed.and(loaded)
    }

    fn enter_topic(&self, name: &str, topic: Topic) {
        self.topics.write().insert(name.to_owned(), topic);
        self.version.send_modify(|version| *version += 1);
    }

    pub fn delete_topic(&self, name: &str) -> mqstore::Result<()> {
        self.change(|store| match store.delete_topic(name) {
            Err(Error::UnknownTopic { .. }) => Ok(()),
            result @ (Ok(()) | Err(Error::Replication { .. })) => {
                self.deleted.lock().insert(name.to_owned());
                result
            }
            Err(error) => Err(error),
        })
    }

    /// The group, which from now on counts towards the limit if it is new.
    pub fn group(&self, name: &str) -> Result<Group, Refusal> {
        if let Some(group) = self.groups.read().get(name) {
            return Ok(*group);
        }
        let mut groups = self.groups.write();
        let reason = if self
            .rules
            .check_message(&Message::new(&names::retry_topic(name), b""))
            .is_err()
            || name.is_empty()
        {
            "a name is 1 to 248 of a-z A-Z 0-9 _ - % |"
        } else if !self.creates_groups {
            "autoCreateSubscriptionGroup is off"
        } else if groups.len() >= self.most_created {
            "there are too many (maxAutoCreated)"
        } else {
            return Ok(*groups.entry(name.to_owned()).or_insert(Group::USUAL));
        };
        Err(Refusal::new(
            response::NO_GROUP,
            format!("group {name:.300?} does not exist, and {reason}"),
        ))
    }

    pub fn create_group(&self, name: &str) -> mqstore::Result<()> {
        if self.groups.read().get(name).is_some_and(|group| group.is_stored) {
            return Ok(());
        }
        let _turn = self.changing.lock();
        allow_unconfirmed(self.store.create_group(name))?;
        self.groups
            .write()
            .entry(name.to_owned())
            .or_insert(Group::USUAL)
            .is_stored = true;
        Ok(())
    }

    /// `settings` is the group's entry in `subscriptionGroup.json`.
    pub fn set_group(&self, name: &str, settings: Value) -> mqstore::Result<()> {
        self.change(|store| {
            allow_unconfirmed(store.create_group(name))?;
            let mut file = self.exported(MetadataFile::Groups)?;
            file[GROUP_TABLE][name] = settings;
            store.import_metadata(MetadataFile::Groups, file.to_string())
        })
    }
}

/// Counts a creation as done even if the replicas have yet to confirm it. It is in the log, so they get it with
/// the messages, and if a failover loses it, the client's next request makes it again.
fn allow_unconfirmed(created: mqstore::Result<()>) -> mqstore::Result<()> {
    match created {
        Err(Error::Replication { .. }) => Ok(()),
        result => result,
    }
}

fn no_topic(name: &str, why: &str) -> Refusal {
    Refusal::new(response::NO_TOPIC, format!("topic {name:.300?} does not exist{why}"))
}
