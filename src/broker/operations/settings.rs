//! Reading and changing a running broker's settings.

use serde::{Deserialize, Serialize};

use super::{Operation, Operations};
use crate::broker::config::live::is_live;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::Result;

pub use crate::broker::config::live::is_reloadable;

#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
    /// Whether the setting can be changed while the broker runs.
    pub live: bool,
}

/// Lists the main settings with the values in force.
#[derive(Serialize, Deserialize)]
pub struct GetSettings {}

impl Operation for GetSettings {
    const NAME: &str = "GetSettings";
    type Output = Vec<Setting>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        caller.authorize(Action::InspectCluster)?;
        let running = on.require_running()?;
        let route_id = running.core.leadership.require_role().ok();
        let to_setting = |(key, value): (&str, String)| Setting {
            live: is_live(key),
            key: key.to_owned(),
            value,
        };
        Ok(running
            .live_config
            .report(route_id)
            .into_iter()
            .map(to_setting)
            .collect())
    }
}

/// Changes all of these settings or none, and returns them as they then are.
#[derive(Serialize, Deserialize)]
pub struct ChangeSettings {
    /// Keys with their values.
    pub settings: Vec<(String, String)>,
}

impl Operation for ChangeSettings {
    const NAME: &str = "ChangeSettings";
    type Output = Vec<Setting>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        let running = on.require_running()?;
        let pairs = self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        running.live_config.change(caller, &Vec::from_iter(pairs))?;
        let mut settings = GetSettings {}.run(on, &Caller::OWNER)?;
        settings.retain(|setting| {
            self.settings
                .iter()
                .any(|(key, _)| key.eq_ignore_ascii_case(&setting.key))
        });
        Ok(settings)
    }
}
