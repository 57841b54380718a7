//! Why a call is not carried out, and the status code for each of the core's errors.

use super::schema::{Code, Status};
use crate::Error;
use crate::broker::core::error::BrokerError;

/// A status's text is cut to this length, since it may quote a client's.
const MAX_TEXT_CHARS: usize = 1000;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    pub text: String,
}

impl Refusal {
    pub fn new(code: Code, text: impl AsRef<str>) -> Self {
        Self {
            code,
            text: text.as_ref().chars().take(MAX_TEXT_CHARS).collect(),
        }
    }

    pub fn bad_request(text: impl AsRef<str>) -> Self {
        Self::new(Code::BadRequest, text)
    }

    pub fn lite_topics() -> Self {
        BrokerError::unsupported("lite topics").into()
    }
}

impl Status {
    pub fn ok() -> Self {
        Refusal::new(Code::Ok, "OK").into()
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        Self {
            code: refusal.code.into(),
            message: refusal.text,
        }
    }
}

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        Self::new(code_of(&error), error.to_string())
    }
}

fn code_of(error: &BrokerError) -> Code {
    match error {
        BrokerError::Store(error) => code_of_store_error(error),
        BrokerError::NotMaster | BrokerError::NoRole | BrokerError::Stopped => Code::HaNotAvailable,
        BrokerError::NotConfirmed => Code::SlavePersistenceTimeout,
        BrokerError::Busy { .. } => Code::TooManyRequests,
        BrokerError::UnknownTopic { .. } => Code::TopicNotFound,
        BrokerError::UnknownGroup { .. } => Code::ConsumerGroupNotFound,
        BrokerError::InvalidName { .. } => Code::IllegalTopic,
        BrokerError::Denied { .. } => Code::Forbidden,
        BrokerError::InvalidFilter { .. } | BrokerError::UnknownSubscription => Code::IllegalFilterExpression,
        BrokerError::StaleHandle => Code::InvalidReceiptHandle,
        BrokerError::Unsupported { .. } => Code::NotImplemented,
        BrokerError::UnknownQueue { .. }
        | BrokerError::InvalidMessage { .. }
        | BrokerError::InvalidRequest { .. }
        | BrokerError::CannotRecall { .. } => Code::BadRequest,
        BrokerError::NoRoom
        | BrokerError::Failed { .. }
        | BrokerError::InvalidConfig { .. }
        | BrokerError::Listen { .. } => Code::InternalServerError,
    }
}

fn code_of_store_error(error: &Error) -> Code {
    match error {
        Error::InvalidMessage { .. } => Code::BadRequest,
        Error::TooLarge { .. } => Code::MessageBodyTooLarge,
        Error::Busy { .. } | Error::TooManyDedupIds { .. } => Code::TooManyRequests,
        Error::NotMaster { .. } | Error::TooFewInSync { .. } | Error::CatchingUp | Error::Closed => {
            Code::HaNotAvailable
        }
        Error::Replication { .. } => Code::SlavePersistenceTimeout,
        Error::UnknownTopic { .. } => Code::TopicNotFound,
        _ => Code::InternalServerError,
    }
}
