//! The properties that a broker gives each message that it is sent. Clients trace no message without them.

use super::identity::BrokerNames;
use crate::broker::core::settings::CurrentSettings;

const REGION: &str = "MSG_REGION";
const TRACE_ON: &str = "TRACE_ON";
const CLUSTER: &str = "CLUSTER";
/// A POP consumer's receipt, which is of no use in a message that it sends on.
pub const POP_RECEIPT: &str = "POP_CK";

#[derive(Clone, Copy)]
pub struct Stamps<'a> {
    pub cluster: &'a str,
    pub region: &'a str,
    pub allows_traces: bool,
}

impl<'a> Stamps<'a> {
    #[inline]
    pub fn new(names: &'a BrokerNames, settings: &CurrentSettings) -> Self {
        Self {
            cluster: &names.cluster,
            region: &names.region,
            allows_traces: settings.get().allows_traces,
        }
    }

    /// Whether a property of this name is dropped if a client sends it.
    #[inline]
    pub fn is_reserved(name: &str) -> bool {
        matches!(name, REGION | TRACE_ON | CLUSTER | POP_RECEIPT)
    }

    #[inline]
    fn trace_on(self) -> &'static str {
        if self.allows_traces { "true" } else { "false" }
    }

    /// The names and values of the properties.
    #[inline]
    pub fn properties(self) -> [(&'static str, &'a str); 3] {
        [
            (REGION, self.region),
            (CLUSTER, self.cluster),
            (TRACE_ON, self.trace_on()),
        ]
    }

    /// The names and values of the fields in the reply to a send.
    #[inline]
    pub fn reply_fields(self) -> [(&'static str, &'a str); 2] {
        [(REGION, self.region), (TRACE_ON, self.trace_on())]
    }
}
