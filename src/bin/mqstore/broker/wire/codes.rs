//! The numbers of requests and responses.

pub mod request {
    pub const SEND_V1: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY_BY_KEY: i32 = 12;
    pub const GET_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const SET_TOPIC: i32 = 17;
    pub const ALL_TOPICS: i32 = 21;
    pub const STATUS: i32 = 28;
    pub const OFFSET_BY_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_TIME: i32 = 32;
    pub const QUERY_BY_ID: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const GROUP_MEMBERS: i32 = 38;
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const GROUP_CHANGED: i32 = 40;
    pub const LOCK_QUEUES: i32 = 41;
    pub const UNLOCK_QUEUES: i32 = 42;
    pub const ALL_OFFSETS: i32 = 43;
    pub const ALL_DELAY_OFFSETS: i32 = 45;
    pub const CHECK_SUBSCRIPTION: i32 = 46;
    pub const TIMER_CHECKPOINT: i32 = 60;
    pub const GET_KEY_VALUE: i32 = 101;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER: i32 = 106;
    pub const SET_GROUP: i32 = 200;
    pub const ALL_GROUPS: i32 = 201;
    pub const TOPIC_STATUS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const TOPIC_NAMES: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const CONSUMER_PROGRESS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const RESET_OFFSETS: i32 = 222;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    pub const SEND: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const SEND_REPLY: i32 = 324;
    pub const GET_TOPIC: i32 = 351;
    pub const LITE_PULL: i32 = 361;
    pub const BROKER_HEARTBEAT: i32 = 904;
    pub const CHANGE_IN_SYNC: i32 = 1001;
    pub const ELECT_MASTER: i32 = 1002;
    pub const REGISTER_WITH_CONTROLLER: i32 = 1003;
    pub const GET_ROLE: i32 = 1004;
    pub const CONTROLLER_LEADER: i32 = 1005;
    pub const ROLE_CHANGED: i32 = 1008;
    pub const NEXT_BROKER_ID: i32 = 1012;
    pub const CLAIM_BROKER_ID: i32 = 1013;
}

pub mod response {
    pub const OK: i32 = 0;
    pub const ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const NOT_SERVED: i32 = 3;
    pub const FLUSH_TIMEOUT: i32 = 10;
    pub const REPLICA_TIMEOUT: i32 = 12;
    pub const BAD_MESSAGE: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const DENIED: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const NOTHING_NEW: i32 = 19;
    pub const NOTHING_MATCHED: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_SUBSCRIPTION: i32 = 23;
    pub const NO_GROUP: i32 = 26;
    pub const CONSUMER_OFFLINE: i32 = 206;
    pub const BROKER_ID_TAKEN: i32 = 2014;
    /// With these, a Controller has refused an in-sync set before it began to record it.
    pub const SET_REFUSALS: [i32; 6] = [2000, 2001, 2002, 2003, 2006, 2013];
}
