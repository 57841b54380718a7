//! The response code for each of the core's errors.

use super::wire::Refusal;
use super::wire::codes::response;
use crate::Error;
use crate::broker::core::error::BrokerError;

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        Self::new(code_of(&error), error.to_string())
    }
}

fn code_of(error: &BrokerError) -> i32 {
    match error {
        BrokerError::Store(error) => code_of_store_error(error),
        BrokerError::NotMaster
        | BrokerError::NoRole
        | BrokerError::NoRoom
        | BrokerError::NotConfirmed
        | BrokerError::Stopped
        | BrokerError::Failed { .. } => response::SERVICE_NOT_AVAILABLE,
        BrokerError::Busy { .. } => response::SYSTEM_BUSY,
        BrokerError::UnknownTopic { .. } => response::TOPIC_NOT_EXIST,
        BrokerError::UnknownQueue { .. } | BrokerError::InvalidName { .. } => response::INVALID_PARAMETER,
        BrokerError::UnknownGroup { .. } => response::SUBSCRIPTION_GROUP_NOT_EXIST,
        BrokerError::Denied { .. } => response::NO_PERMISSION,
        BrokerError::InvalidMessage { .. } => response::MESSAGE_ILLEGAL,
        BrokerError::InvalidFilter { .. } => response::SUBSCRIPTION_PARSE_FAILED,
        BrokerError::UnknownSubscription => response::SUBSCRIPTION_NOT_EXIST,
        BrokerError::CannotRecall { .. } => response::ILLEGAL_OPERATION,
        BrokerError::StaleHandle => response::NO_MESSAGE,
        BrokerError::Unsupported { .. } => response::REQUEST_CODE_NOT_SUPPORTED,
        BrokerError::InvalidRequest { .. } | BrokerError::InvalidConfig { .. } | BrokerError::Listen { .. } => {
            response::SYSTEM_ERROR
        }
    }
}

fn code_of_store_error(error: &Error) -> i32 {
    match error {
        Error::InvalidMessage { .. } | Error::TooLarge { .. } => response::MESSAGE_ILLEGAL,
        Error::Busy { .. } | Error::TooManyDedupIds { .. } => response::SYSTEM_BUSY,
        Error::DiskFull { .. }
        | Error::OutOfResources { .. }
        | Error::Failed { .. }
        | Error::Closed
        | Error::NotMaster { .. }
        | Error::TooFewInSync { .. }
        | Error::CatchingUp
        | Error::Replication { .. } => response::SERVICE_NOT_AVAILABLE,
        Error::UnknownTopic { .. } => response::TOPIC_NOT_EXIST,
        _ => response::SYSTEM_ERROR,
    }
}
