//! What it means for a broker that mqstore does not honour one of the keys of RocketMQ 4.9 to 5.5.

/// The keys that only tune RocketMQ's threads, queues, caches and logs, or a feature that a key below turns on.
const HARMLESS_KEYS: &str = include_str!("harmless_keys.txt");

/// A broker that ignored one of these could lose or expose messages.
const SAFETY_KEYS: &[Rule] = &[
    Rule::new(
        "enableDLegerCommitLog",
        "false",
        "mqstore has no DLedger, so each broker would be a master on its own. Use enableControllerMode with new stores",
    ),
    Rule::new(
        "duplicationEnable",
        "false",
        "mqstore would not take part in that replication. Use brokerRole or enableControllerMode",
    ),
    Rule::new(
        "messageStorePlugIn",
        "",
        "the messages that only the plug-in keeps could not be read. Consume them first, and remove the line",
    ),
    Rule::new(
        "storeType",
        "default",
        "queues, topics and offsets in RocksDB are not read. Have RocketMQ convert the store, and remove the line",
    ),
    Rule::new(
        "configManagerVersion",
        "v1",
        "topics, groups and offsets in RocksDB are not read. Export them with mqadmin, and remove the line",
    ),
    Rule::new(
        "enableLmq",
        "false",
        "no message would reach a light message queue. If none is in use, remove the line",
    ),
    Rule::new(
        "enableMultiDispatch",
        "false",
        "no message would reach a light message queue. If none is in use, remove the line",
    ),
    Rule::new(
        "transRocksDBEnable",
        "false",
        "open transactions in RocksDB would never end. Let RocketMQ end them, and remove the line",
    ),
    Rule::new(
        "brokerConfigPaths",
        "",
        "this is a broker container's file. Run a process with each of the files that it lists",
    ),
];

const BEHAVIOUR_KEYS: &[Rule] = &[
    Rule::new(
        "enableSlaveActingMaster",
        "false",
        "a replica never acts as the master. Use enableControllerMode for failover",
    ),
    Rule::new(
        "enableRemoteEscape",
        "false",
        "held messages are delivered only by their own broker group",
    ),
    Rule::new(
        "slaveReadEnable",
        "false",
        "consumers read from a replica only while its master is gone",
    ),
    Rule::new(
        "syncFromLastFile",
        "false",
        "a new replica copies all of its master's log",
    ),
    Rule::new(
        "lockInStrictMode",
        "false",
        "only the master keeps the locks on queues, so a failover frees them",
    ),
    Rule::new(
        "haFlowControlEnable",
        "false",
        "the log is copied to replicas at full speed",
    ),
    Rule::new(
        "fetchNamesrvAddrByAddressServer",
        "false",
        "NameServers are not looked up. Give namesrvAddr",
    ),
    Rule::new(
        "fetchNameSrvAddrByDnsLookup",
        "false",
        "each name in namesrvAddr stands for one NameServer",
    ),
    Rule::new(
        "fetchControllerAddrByDnsLookup",
        "false",
        "each name in controllerAddr stands for one Controller",
    ),
    Rule::new(
        "popConsumerKVServiceEnable",
        "false",
        "the messages that RocketMQ's POP consumers have in flight in RocksDB are not delivered again",
    ),
    Rule::new("rejectPullConsumerEnable", "false", "pull consumers are served"),
    Rule::new("litePullMessageEnable", "true", "lite pull consumers are served"),
    Rule::new("longPollingEnable", "true", "a pull is held for as long as it asks"),
    Rule::new(
        "notifyConsumerIdsChangedEnable",
        "true",
        "consumers are told when their group's members change",
    ),
    Rule::new(
        "useServerSideResetOffset",
        "true",
        "a reset reaches a consumer through its next pull",
    ),
    Rule::new(
        "useStaticSubscription",
        "false",
        "filters come from consumers, and not from their group's settings",
    ),
    Rule::new(
        "disableConsumeIfConsumerReadSlowly",
        "false",
        "a slow group is never stopped",
    ),
    Rule::new(
        "coldDataFlowControlEnable",
        "false",
        "reads of old messages are not throttled",
    ),
    Rule::new(
        "startAcceptSendRequestTimeStamp",
        "0",
        "sends are taken from the start. Use brokerPermission=4 to hold them off",
    ),
    Rule::new("timerWheelEnable", "true", "timed messages are taken and delivered"),
    Rule::new("timerStopEnqueue", "false", "timed messages are delivered"),
    Rule::new("timerStopDequeue", "false", "timed messages are delivered"),
    Rule::new(
        "timerRocksDBEnable",
        "false",
        "RocksDB's record of the timers that were delivered is not read, so they may be repeated",
    ),
    Rule::new(
        "timerCongestNumEachSlot",
        "2147483647",
        "maxPendingTimers limits the timers that wait",
    ),
    Rule::new(
        "enableCleanExpiredOffset",
        "false",
        "offsets stay until their group or topic is deleted",
    ),
    Rule::new(
        "indexRocksDBEnable",
        "false",
        "keys are looked up only in the index files",
    ),
    Rule::new(
        "indexFileWriteEnable",
        "true",
        "the index files are written, unless messageIndexEnable is off",
    ),
    Rule::new(
        "rocksdbCQDoubleWriteEnable",
        "false",
        "the queues in RocksDB are not written, so RocketMQ must rebuild them",
    ),
    Rule::new(
        "metricsExporterType",
        "DISABLE",
        "metrics are not exported. Give --metrics ADDR for Prometheus",
    ),
    Rule::new(
        "migrateAuthFromV1Enabled",
        "false",
        "the users in plain_acl.yml are not read. Import them with `mqstore acl DIR import FILE`",
    ),
    Rule::new(
        "authenticationWhitelist",
        "",
        "every request but those for routes must be signed",
    ),
    Rule::new(
        "tls.server.authClient",
        "false",
        "no client is asked for a certificate. Set tls.server.need.client.auth",
    ),
    Rule::new(
        "tls.server.keyPassword",
        "",
        "an encrypted key cannot be read. Decrypt it with openssl pkey",
    ),
    Rule::new(
        "initAuthenticationUser",
        "",
        "no user is created. Give --access-keys, or run `mqstore acl DIR set-user`",
    ),
];

struct Rule {
    key: &'static str,
    /// The value with which RocketMQ does as mqstore does.
    harmless_value: &'static str,
    /// What mqstore does with any other value, and what to do about that.
    consequence: &'static str,
}

impl Rule {
    const fn new(key: &'static str, harmless_value: &'static str, consequence: &'static str) -> Self {
        Self {
            key,
            harmless_value,
            consequence,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Harmless,
    ChangesBehaviour {
        consequence: &'static str,
    },
    Unsafe {
        consequence: &'static str,
    },
    /// RocketMQ has no such key either.
    Unknown,
}

/// The effect of ignoring `key=value`.
pub fn effect_of(key: &str, value: &str) -> Effect {
    let find = |rules: &'static [Rule]| rules.iter().find(|rule| rule.key.eq_ignore_ascii_case(key));
    let is_harmless = |rule: &Rule| rule.harmless_value.eq_ignore_ascii_case(value);
    match (find(SAFETY_KEYS), find(BEHAVIOUR_KEYS)) {
        (Some(rule), _) | (_, Some(rule)) if is_harmless(rule) => Effect::Harmless,
        (Some(&Rule { consequence, .. }), _) => Effect::Unsafe { consequence },
        (_, Some(&Rule { consequence, .. })) => Effect::ChangesBehaviour { consequence },
        _ if HARMLESS_KEYS
            .split_whitespace()
            .any(|name| name.eq_ignore_ascii_case(key)) =>
        {
            Effect::Harmless
        }
        _ => Effect::Unknown,
    }
}

/// The keys that are harmless with only one value.
pub fn keys_with_rules() -> impl Iterator<Item = &'static str> {
    SAFETY_KEYS.iter().chain(BEHAVIOUR_KEYS).map(|rule| rule.key)
}
