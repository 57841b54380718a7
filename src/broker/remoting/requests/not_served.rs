//! The refusals of the requests that belong to features of RocketMQ which this broker lacks.

use crate::broker::remoting::wire::Refusal;
use crate::broker::remoting::wire::codes::{request as code, response};

pub fn not_served(code: i32) -> Refusal {
    let remark = match code {
        code::POP_LITE_MESSAGE..=code::TRIGGER_LITE_DISPATCH => "mqstore does not serve lite topics",
        code::PEEK_MESSAGE | code::NOTIFICATION..=code::POP_ROLLBACK => {
            "mqstore does not serve POP's peeks, notifications, polling counts or rollbacks"
        }
        code::UPDATE_AND_CREATE_STATIC_TOPIC => "mqstore does not serve static topics",
        code::UPDATE_COLD_DATA_FLOW_CTR_CONFIG..=code::SET_COMMITLOG_READ_MODE => {
            "mqstore has no cold-data control; cold reads have threads of their own, and leave the page cache alone"
        }
        code::ADD_BROKER | code::REMOVE_BROKER => "mqstore is no broker container; run a process for each broker",
        code::CHECK_ROCKSDB_CQ_WRITE_PROGRESS | code::EXPORT_ROCKSDB_CONFIG_TO_JSON | code::SWITCH_TIMER_ENGINE => {
            "mqstore does not use RocksDB"
        }
        code::RESET_MASTER_FLUSH_OFFSET => "mqstore has no slave-acting-master mode; fail over with a Controller",
        code::UPDATE_AND_GET_GROUP_FORBIDDEN => {
            "mqstore does not forbid single topics to a group; turn the group's consumeEnable off"
        }
        code::RESUME_CHECK_HALF_MESSAGE => {
            "mqstore does not resume a transaction's checks; consume TRANS_CHECK_MAX_TIME_TOPIC"
        }
        code::CONTROLLER_ALTER_SYNC_STATE_SET..=code::CONTROLLER_APPLY_BROKER_ID => {
            "mqstore is no Controller; ask one of those in controllerAddr"
        }
        code::UPDATE_NAMESRV_CONFIG => "mqstore's built-in NameServer has no settings; use updateBrokerConfig",
        _ => &format!("mqstore does not serve request {code}"),
    };
    Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, remark)
}
