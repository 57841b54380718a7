//! Random SQL92 expressions in Apache's `rocketmq-filter` and in our filter. `MQSTORE_EXPRESSIONS` says how many.

use std::collections::BTreeMap;
use std::fs;

use mqstore::seam::evaluate_sql92;
use serde_json::{Value, json};

use crate::jvm::{APACHE_5, Speaker};
use crate::network::{Host, MODEST};
use crate::sql_expressions::{expression, messages};

const DEFAULT_EXPRESSION_COUNT: u64 = 20_000;
const MESSAGE_COUNT: usize = 40;
/// Apache's filter refuses the literal 0.0 with these words. Ours accepts it on purpose.
const ZERO_REFUSAL: &str = "is less than 4.9E-324";

type Properties = Vec<(&'static str, &'static str)>;

#[derive(Debug, Default)]
struct Counts {
    accepted: u64,
    refused: u64,
    accepted_with_zero: u64,
    can_never_match: u64,
    /// These two count pairs of an accepted expression and a message.
    matching: u64,
    not_matching: u64,
}

impl Counts {
    /// An error says how our filter differs from Apache's.
    fn add(&mut self, expression: &str, messages: &[Properties], apaches: &Value) -> Result<(), String> {
        let ours = match (evaluate_sql92(expression, messages), apaches["refusal"].as_str()) {
            (Ok(ours), None) => ours,
            (Err(_), Some(_)) => {
                self.refused += 1;
                return Ok(());
            }
            (Ok(_), Some(refusal)) if refusal.contains(ZERO_REFUSAL) => {
                self.accepted_with_zero += 1;
                return Ok(());
            }
            (Ok(_), Some(refusal)) => return Err(format!("only Apache's refuses it: {refusal:.100?}")),
            (Err(refusal), None) => return Err(format!("only ours refuses it: {refusal}")),
        };
        self.accepted += 1;
        self.can_never_match += u64::from(ours.can_never_match);
        for (index, properties) in messages.iter().enumerate() {
            let matches = apaches["matches"][index].as_bool().unwrap();
            if matches != ours.matches[index] {
                return Err(format!("Apache's alone says {matches} of {properties:?}"));
            }
            if matches && ours.can_never_match {
                return Err(format!("ours warns that it can never match, yet {properties:?} does"));
            }
            self.matching += u64::from(matches);
            self.not_matching += u64::from(!matches);
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs a JVM and root"]
fn random_sql92_expressions_are_refused_and_match_as_in_apaches_filter() {
    let count = std::env::var("MQSTORE_EXPRESSIONS").map_or(DEFAULT_EXPRESSION_COUNT, |text| text.parse().unwrap());
    let expressions: Vec<String> = (0..count).map(expression).collect();
    let messages = messages(MESSAGE_COUNT);
    let host = Host::alone();
    let maps = Vec::from_iter(messages.iter().cloned().map(BTreeMap::from_iter));
    fs::write(host.path("expressions.json"), json!(expressions).to_string()).unwrap();
    fs::write(host.path("messages.json"), json!(maps).to_string()).unwrap();
    let mut command = host.java(APACHE_5, &MODEST, "Filters");
    command.args(["expressions.json", "messages.json"]);
    let mut apaches = Speaker::start(command);

    let mut counts = Counts::default();
    let mut differences = Vec::new();
    for (seed, expression) in expressions.iter().enumerate() {
        if let Err(difference) = counts.add(expression, &messages, &apaches.hear()) {
            differences.push(format!("seed {seed}, {expression:?}: {difference}"));
        }
    }
    differences.sort_by_key(String::len);
    let shortest = differences[..differences.len().min(30)].join("\n");
    assert!(differences.is_empty(), "{} differ:\n{shortest}", differences.len());

    println!("{counts:#?}");
    assert!(counts.accepted.min(counts.refused) > count / 5);
    assert!(counts.matching.min(counts.not_matching) > (counts.matching + counts.not_matching) / 10);
    assert!(counts.can_never_match > count / 50);
    assert!(counts.accepted_with_zero > 0);
}
