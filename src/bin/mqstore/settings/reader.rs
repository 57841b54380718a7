//! Giving each key of a `broker.conf` and of `--set` to the store or the broker, and judging those that neither takes.

use std::path::Path;

use anyhow::{Result, bail};
use mqstore::broker::BrokerConfig;
use mqstore::broker::preflight::{Finding, Verdict};
use mqstore::{Config, Error};

use super::rocketmq_keys::{self, Effect};
use crate::conf_file::Entry;
use crate::paths::is_inside;

pub const ROOT_KEY: &str = "storePathRootDir";
/// The keys whose values are files or directories that a writer changes.
const PATH_KEYS: [&str; 6] = [
    "storePathCommitLog",
    "readOnlyCommitLogStorePaths",
    "storePathEpochFile",
    "storePathBrokerIdentity",
    // RocketMQ ignores these two, but they show just as well that a file belongs to another store.
    "storePathConsumeQueue",
    "storePathIndex",
];
/// RocketMQ has ignored these spellings since release 4.6, so its stores may have other sizes than they say.
const OLD_SIZE_KEYS: [&str; 2] = ["mapedFileSizeCommitLog", "mapedFileSizeConsumeQueue"];

/// How similar (Jaro-Winkler) an unknown `--set` key must be to a setting for that setting to be suggested.
const MIN_SIMILARITY_FOR_SET: f64 = 0.8;
/// How similar an unknown key in a file must be, which may be that of another release or vendor.
const MIN_SIMILARITY_FOR_FILE: f64 = 0.93;
/// The line about harmless keys names this many of them.
const MAX_NAMED_KEYS: usize = 3;

/// The store's settings, and what is to be said about all settings.
pub struct Configured {
    pub store: Config,
    /// The findings about single keys.
    pub findings: Vec<Finding>,
    /// The keys of the file that are honoured.
    pub honoured_keys: Vec<String>,
    /// The keys of the file that have no effect, and need none.
    pub harmless_keys: Vec<String>,
}

impl Configured {
    /// Fails if a setting breaks something. Otherwise it logs the warnings, and returns the store's settings.
    pub fn accept(self) -> Result<Config> {
        let breaking = self
            .findings
            .iter()
            .filter(|finding| finding.verdict == Verdict::Breaks);
        let reasons: Vec<String> = breaking.map(Finding::to_string).collect();
        if !reasons.is_empty() {
            bail!("{}", reasons.join(". Also, "));
        }
        for finding in &self.findings {
            log::warn!("{finding}");
        }
        if !self.harmless_keys.is_empty() {
            log::warn!("ignoring the keys that do not apply: {}", some_of(&self.harmless_keys));
        }
        Ok(self.store)
    }
}

fn some_of(keys: &[String]) -> String {
    match keys.split_at_checked(MAX_NAMED_KEYS) {
        Some((named, others)) if !others.is_empty() => format!("{} and {} more", named.join(", "), others.len()),
        _ => keys.join(", "),
    }
}

/// What has become of one key.
enum Outcome {
    Honoured { advice: Option<String> },
    Ignored(Effect),
}

pub struct Reader<'a> {
    /// The store's directory, if the command has one.
    dir: Option<&'a Path>,
    /// `None` if the command runs no broker.
    broker: Option<&'a mut BrokerConfig>,
    configured: Configured,
}

impl<'a> Reader<'a> {
    pub fn new(dir: Option<&'a Path>, broker: Option<&'a mut BrokerConfig>) -> Self {
        let configured = Configured {
            store: Config::default(),
            findings: Vec::new(),
            honoured_keys: Vec::new(),
            harmless_keys: Vec::new(),
        };
        Self {
            dir,
            broker,
            configured,
        }
    }

    pub fn finish(self) -> Configured {
        self.configured
    }

    pub fn apply_file_entry(&mut self, path: &Path, entry: Entry) {
        let Entry {
            line_number,
            key,
            value,
        } = entry;
        if key.eq_ignore_ascii_case(ROOT_KEY) {
            return;
        }
        let place = format!("{} line {line_number}", path.display());
        if is_among(&OLD_SIZE_KEYS, &key) && self.dir.is_some_and(|dir| dir.join("consumequeue").exists()) {
            self.configured.harmless_keys.push(key);
            return;
        }
        let outcome = self.check_path(&key, &value).and_then(|()| self.apply(&key, &value));
        let Configured {
            findings,
            honoured_keys,
            harmless_keys,
            ..
        } = &mut self.configured;
        match outcome {
            Err(reason) => findings.push(Finding::breaks(place, reason)),
            Ok(Outcome::Honoured { advice: None }) => honoured_keys.push(key),
            Ok(Outcome::Honoured { advice: Some(advice) }) => findings.push(Finding::differs(place, advice)),
            Ok(Outcome::Ignored(Effect::Harmless)) => harmless_keys.push(key),
            Ok(Outcome::Ignored(Effect::ChangesBehaviour { consequence })) => {
                findings.push(Finding::differs(
                    place,
                    format!("{key}={value} is ignored: {consequence}"),
                ));
            }
            Ok(Outcome::Ignored(Effect::Unsafe { consequence })) => {
                findings.push(Finding::breaks(place, refusal(&key, &value, consequence)));
            }
            Ok(Outcome::Ignored(Effect::Unknown)) => {
                let nearest = nearest_setting(&key, MIN_SIMILARITY_FOR_FILE);
                let hint = nearest
                    .map(|name| format!(" (did you mean {name}?)"))
                    .unwrap_or_default();
                findings.push(Finding::differs(place, format!("ignoring the unknown key {key}{hint}")));
            }
        }
    }

    /// Applies a `--set`. Unlike a file, it may name a key that has no effect only to override a path, or a value
    /// that cannot be honoured.
    pub fn apply_option(&mut self, key: &str, value: &str) -> Result<(), String> {
        let advice = match self.apply(key, value)? {
            Outcome::Honoured { advice } => advice,
            Outcome::Ignored(_) if key.to_ascii_lowercase().starts_with("storepath") => None,
            Outcome::Ignored(Effect::Unsafe { consequence } | Effect::ChangesBehaviour { consequence }) => {
                return Err(refusal(key, value, consequence));
            }
            Outcome::Ignored(_) if rocketmq_keys::keys_with_rules().any(|name| name.eq_ignore_ascii_case(key)) => None,
            Outcome::Ignored(_) => {
                let hint = match nearest_setting(key, MIN_SIMILARITY_FOR_SET) {
                    Some(name) if !name.eq_ignore_ascii_case(key) => &format!("did you mean {name}?"),
                    _ => "docs/settings.md lists them, and says which only `serve` takes",
                };
                return Err(format!("unknown setting {key:?}; {hint}"));
            }
        };
        self.configured
            .findings
            .extend(advice.map(|advice| Finding::differs("--set", advice)));
        Ok(())
    }

    /// People work on copies of a store, and the file that came with a copy still points at the original.
    fn check_path(&self, key: &str, value: &str) -> Result<(), String> {
        let Some(dir) = self.dir.filter(|_| is_among(&PATH_KEYS, key)) else {
            return Ok(());
        };
        if value.split(',').all(|target| is_inside(Path::new(target.trim()), dir)) {
            return Ok(());
        }
        Err(format!(
            "{key} points outside {}, at {value}. Remove the line, or confirm it with --set {key}={value}",
            dir.display()
        ))
    }

    /// An error says why the value is invalid.
    fn apply(&mut self, key: &str, value: &str) -> Result<Outcome, String> {
        if BrokerConfig::setting_names().any(|name| name.eq_ignore_ascii_case(key)) {
            let Some(broker) = &mut self.broker else {
                return Ok(Outcome::Ignored(Effect::Harmless));
            };
            let advice = broker.set(key, value).map_err(|error| error.to_string())?;
            return Ok(Outcome::Honoured { advice });
        }
        match self.configured.store.set(key, value) {
            Ok(advice) => Ok(Outcome::Honoured { advice }),
            Err(Error::UnknownSetting { .. }) => Ok(Outcome::Ignored(self.effect_of(key, value))),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Only a broker can miss what RocketMQ's other keys would do.
    fn effect_of(&self, key: &str, value: &str) -> Effect {
        match rocketmq_keys::effect_of(key, value) {
            Effect::ChangesBehaviour { .. } | Effect::Unsafe { .. } if self.broker.is_none() => Effect::Harmless,
            effect => effect,
        }
    }
}

fn refusal(key: &str, value: &str, consequence: &str) -> String {
    format!("{key}={value} cannot be honoured: {consequence}")
}

fn is_among(names: &[&str], key: &str) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(key))
}

/// The setting whose name is most like `key`, if any reaches `min_similarity`.
fn nearest_setting(key: &str, min_similarity: f64) -> Option<&'static str> {
    let similarity = |name: &str| strsim::jaro_winkler(&key.to_lowercase(), &name.to_lowercase());
    Config::setting_names()
        .chain(BrokerConfig::setting_names())
        .chain(rocketmq_keys::keys_with_rules())
        .filter(|name| similarity(name) >= min_similarity)
        .max_by(|left, right| similarity(left).total_cmp(&similarity(right)))
}
