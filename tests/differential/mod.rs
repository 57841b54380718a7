//! The same seeded requests go to Apache's broker and to ours, and every difference in the answers must be listed.
//!
//! An *episode* is a run of requests about topics and groups of its own. The interop suite plays episodes on both
//! brokers, and `cargo test` plays some on ours against a recording of Apache's answers.
#![allow(dead_code, reason = "each of the two suites uses a part of it")]

mod answers;
pub mod differences;
mod pop_steps;
mod receipts;
mod side;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use differences::{DIFFERENCES, Rule};
pub use side::Side;
use steps::Step;

/// No held message becomes due during a run, so that no answer depends on the time.
pub const SETTINGS: [&str; 4] = [
    "messageDelayLevel=1d 1d 1d 1d",
    "transactionTimeOut=86400000",
    "transactionCheckInterval=86400000",
    "maxMessageSize=65536",
];
pub const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/rocketmq-5.5.0-answers.json.gz"
);

#[derive(Default)]
pub struct Comparison {
    pub request_count: usize,
    /// How often each listed difference has shown.
    pub listed: BTreeMap<&'static str, usize>,
    /// The first unlisted difference for each kind of request.
    unlisted: BTreeMap<&'static str, String>,
}

impl Comparison {
    /// Compares an episode's answers, up to a difference after which the two brokers no longer have the same state.
    pub fn add_episode(&mut self, seed: u64, ours: &[Value], apaches: &[Value]) {
        let steps = steps::episode(seed);
        assert_eq!(
            (ours.len(), apaches.len()),
            (steps.len(), steps.len()),
            "the recording is out of date"
        );
        for (index, step) in steps.iter().enumerate() {
            self.request_count += 1;
            match self.compare(step, ours[index].clone(), apaches[index].clone()) {
                Ok(true) => {}
                Ok(false) => return,
                Err(difference) => {
                    let earlier = steps[..index].iter().zip(apaches);
                    let earlier: String = earlier
                        .map(|(step, answer)| format!("  {} <- {:.200}\n", answer["code"], step.to_string()))
                        .collect();
                    let report = format!("seed {seed}, with Apache's codes:\n{earlier}  then {step}\n{difference}");
                    self.unlisted.entry(step.case).or_insert(report);
                    return;
                }
            }
        }
    }

    /// Returns whether the episode can go on.
    fn compare(&mut self, step: &Step, mut ours: Value, mut apaches: Value) -> Result<bool, String> {
        for difference in DIFFERENCES {
            if let Rule::Ignore(remove) = difference.rule {
                let before = (ours.clone(), apaches.clone());
                remove(step, &mut ours);
                remove(step, &mut apaches);
                let has_shown = (before.0 != ours) != (before.1 != apaches);
                *self.listed.entry(difference.name).or_default() += usize::from(has_shown);
            }
        }
        let are_same = ours == apaches;
        for difference in DIFFERENCES {
            let goes_on = match difference.rule {
                Rule::OtherAnswer(applies) if !are_same && applies(step, &ours, &apaches) => true,
                Rule::OtherState(applies) if !are_same && applies(step, &ours, &apaches) => false,
                Rule::OnlyOtherState(applies) if are_same && applies(step, &ours) => false,
                _ => continue,
            };
            *self.listed.entry(difference.name).or_default() += 1;
            return Ok(goes_on);
        }
        if are_same {
            return Ok(true);
        }
        Err(describe_difference("", &ours, &apaches))
    }

    #[track_caller]
    pub fn assert_all_listed(&self) {
        let reports: Vec<&str> = self.unlisted.values().map(String::as_str).collect();
        assert!(reports.is_empty(), "{}", reports.join("\n\n"));
    }
}

/// A line for each place at which two answers differ.
fn describe_difference(path: &str, ours: &Value, apaches: &Value) -> String {
    match (ours, apaches) {
        _ if ours == apaches => String::new(),
        (Value::Object(our_members), Value::Object(apaches_members)) => {
            let names: BTreeSet<&String> = our_members.keys().chain(apaches_members.keys()).collect();
            let describe = |name: &String| describe_difference(&format!("{path}/{name}"), &ours[name], &apaches[name]);
            names.into_iter().map(describe).collect()
        }
        (Value::Array(our_items), Value::Array(apaches_items)) if our_items.len() == apaches_items.len() => {
            let describe = |index| describe_difference(&format!("{path}/{index}"), &ours[index], &apaches[index]);
            (0..our_items.len()).map(describe).collect()
        }
        _ => format!(
            "  {path}: ours {:.300}, Apache's {:.300}\n",
            ours.to_string(),
            apaches.to_string()
        ),
    }
}
