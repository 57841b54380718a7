//! The deliberate differences from Apache's broker. `docs/differences.md` has the reason for each, under its name.

use serde_json::{Value, json};

use super::steps::Step;

pub struct Difference {
    pub name: &'static str,
    pub rule: Rule,
}

/// Whether a difference explains our answer to a step beside Apache's, which are given in that order.
type Applies = fn(&Step, &Value, &Value) -> bool;

pub enum Rule {
    /// Removes from an answer what only one of the brokers has in it.
    Ignore(fn(&Step, &mut Value)),
    /// The answers differ, and the brokers go on with the same state.
    OtherAnswer(Applies),
    /// The answers differ, and so does the brokers' state from then on.
    OtherState(Applies),
    /// The answers are the same, but the brokers' state may differ from then on.
    OnlyOtherState(fn(&Step, &Value) -> bool),
}

const fn difference(name: &'static str, rule: Rule) -> Difference {
    Difference { name, rule }
}

pub const DIFFERENCES: &[Difference] = &[
    difference(
        "Checksum",
        Rule::Ignore(|_, answer| remove_properties(answer, &["__CRC32#"])),
    ),
    difference("Unused fields", Rule::Ignore(remove_unused_fields)),
    difference("Unused properties", Rule::Ignore(remove_unused_properties)),
    difference(
        "Committed message",
        Rule::Ignore(|_, answer| remove_properties(answer, &["TRAN_MSG", "__transactionId__"])),
    ),
    difference("No unique key", Rule::Ignore(remove_made_up_keys)),
    difference(
        "Topic before its first message",
        Rule::OtherAnswer(|step, ours, apaches| {
            matches!(step.code, 11 | 15 | 361 | 401 | 200_050) && ours["code"] != 17 && apaches["code"] == 17
        }),
    ),
    difference(
        "Topic before its first message",
        Rule::OtherAnswer(|step, ours, apaches| {
            step.case == "assign an unknown topic" && ours["code"] == 0 && apaches["body"] == json!({})
        }),
    ),
    difference(
        "Group before its first heartbeat",
        Rule::OtherState(|step, ours, apaches| {
            matches!(step.code, 15 | 222) && ours["code"] != 26 && apaches["code"] == 26
        }),
    ),
    difference(
        "Pull before a heartbeat",
        Rule::OtherState(|step, ours, apaches| {
            step.case == "pull by the group's subscription" && ours["code"] == 21 && apaches["code"] == 24
        }),
    ),
    difference(
        "Pull before a heartbeat",
        Rule::OtherAnswer(|step, _, apaches| step.case == "pull by the group's subscription" && apaches["code"] == 24),
    ),
    difference(
        "New group in an empty queue",
        Rule::OtherAnswer(|step, ours, apaches| {
            step.code == 14 && codes(ours, apaches) == (0, 22) && ours["fields"]["offset"] == 0
        }),
    ),
    difference(
        "Offset beyond the end",
        Rule::OtherState(|step, ours, apaches| step.code == 15 && codes(ours, apaches) == (1, 0)),
    ),
    difference(
        "Subscription in a pull",
        Rule::OtherAnswer(|step, ours, _| step.code == 345 && ours["body"]["subscriptionData"].is_null()),
    ),
    difference("Subscription in a pull", Rule::OtherAnswer(lacks_only_a_pulled_topic)),
    difference("End of a filtered pull", Rule::OtherAnswer(has_skipped_further)),
    difference(
        "Message of a deleted topic",
        Rule::OtherState(|step, ours, apaches| {
            step.message.is_some() && ours["isOfDeletedTopic"] == true && codes(ours, apaches) == (1, 0)
        }),
    ),
    difference(
        "Message of a deleted topic",
        Rule::OtherAnswer(|step, ours, apaches| {
            let is_found_by_apache = |record| records_in(apaches).contains(record);
            step.code == 12 && ours["isOfDeletedTopic"] == true && records_in(ours).iter().all(is_found_by_apache)
        }),
    ),
    difference(
        "Two faults in one request",
        Rule::OtherAnswer(|step, ours, apaches| match codes(ours, apaches) {
            (16, 13 | 29) => step.is_send(),
            (29, 16 | 17) => step.case == "pull from a negative queue",
            _ => false,
        }),
    ),
    difference(
        "Commit with a reset",
        Rule::OnlyOtherState(|step, answer| {
            step.case == "pull and commit" && answer["code"] == 21 && answer["fields"]["nextBeginOffset"] != 0
        }),
    ),
    difference(
        "Refused send",
        Rule::OnlyOtherState(|step, answer| {
            step.is_send() && answer["code"] != 0 && answer["isOfDeletedTopic"] == true
        }),
    ),
    difference("Pull offset", Rule::OtherAnswer(differ_in_pull_offsets)),
    difference(
        "Topic without write permission",
        Rule::OtherState(|step, ours, apaches| step.is_send() && codes(ours, apaches) == (16, 0)),
    ),
    difference(
        "Odd messages",
        Rule::OtherState(|step, ours, _| {
            ["send an empty body", "send a count of inner messages"].contains(&step.case) && ours["code"] == 0
        }),
    ),
    difference(
        "System topics",
        Rule::OtherAnswer(|step, ours, apaches| {
            step.case.ends_with("a system topic") && codes(ours, apaches) == (16, 29)
        }),
    ),
    difference("Hints in a pop", Rule::Ignore(remove_pop_hints)),
    difference(
        "Change with a stale handle",
        Rule::OtherAnswer(|step, ours, apaches| {
            step.code == 200_053 && ours["isStale"] == true && codes(ours, apaches) == (208, 0)
        }),
    ),
    difference(
        "Acknowledgement beyond the end",
        Rule::OtherAnswer(|step, ours, apaches| {
            step.case == "use a handle beyond the queue's end"
                && step.code == 200_051
                && codes(ours, apaches) == (0, 208)
        }),
    ),
    difference(
        "Limits of a pop",
        Rule::OtherAnswer(|step, ours, apaches| step.case == "pop none" && codes(ours, apaches) == (29, 210)),
    ),
    difference(
        "Limits of a pop",
        Rule::OtherState(|step, ours, _| step.case == "pop for 13 hours" && ours["code"] == 1),
    ),
    difference(
        "Malformed SQL92 in a pull",
        Rule::OtherState(|step, ours, apaches| {
            step.case == "pull by malformed SQL92" && codes(ours, apaches) == (23, 21)
        }),
    ),
    difference(
        "Malformed SQL92 in a pull",
        Rule::OtherAnswer(|step, ours, _| step.case == "pull by malformed SQL92" && ours["code"] == 23),
    ),
    difference(
        "Assignment before a heartbeat",
        Rule::OtherAnswer(is_assignment_to_a_stranger),
    ),
    difference(
        "Unknown strategy",
        Rule::OtherAnswer(|step, ours, apaches| {
            let is_popping = ours["body"]["messageQueueAssignments"][0]["mode"] == "POP";
            step.case == "assign by an unknown strategy"
                && (ours["code"] == 1 || is_popping)
                && apaches["body"] == json!({})
        }),
    ),
];

fn codes(ours: &Value, apaches: &Value) -> (i64, i64) {
    (ours["code"].as_i64().unwrap(), apaches["code"].as_i64().unwrap())
}

fn records_in(answer: &Value) -> &[Value] {
    answer["records"].as_array().map_or(&[], Vec::as_slice)
}

/// The heartbeats subscribe to the topic whose name ends in `a`, so a group knows the other one only from its pulls.
fn lacks_only_a_pulled_topic(step: &Step, ours: &Value, apaches: &Value) -> bool {
    let mut apaches = apaches.clone();
    if let Some(queues) = apaches.pointer_mut("/body/offsetTable").and_then(Value::as_object_mut) {
        queues.retain(|queue, _| !queue.contains("b/"));
    }
    step.code == 208 && differ_in_pull_offsets(step, ours, &apaches)
}

/// Apache's broker gives no list to a group without members, and an empty one to a client that is not among them.
fn is_assignment_to_a_stranger(step: &Step, ours: &Value, apaches: &Value) -> bool {
    let [ours, apaches] = [ours, apaches].map(|answer| &answer["body"]["messageQueueAssignments"]);
    step.case == "assign"
        && ((ours.is_null() && *apaches == json!([])) || (ours[0]["mode"] == "POP" && apaches.is_null()))
}

fn has_skipped_further(step: &Step, ours: &Value, apaches: &Value) -> bool {
    let next_offset = |answer: &Value| answer["fields"]["nextBeginOffset"].as_i64();
    let mut with_apaches_offset = ours.clone();
    with_apaches_offset["fields"]["nextBeginOffset"] = next_offset(apaches).into();
    let may_filter = step.fields["subscription"] != "*" || step.case == "pull by the group's subscription";
    may_filter && next_offset(ours) > next_offset(apaches) && with_apaches_offset == *apaches
}

fn differ_in_pull_offsets(_: &Step, ours: &Value, apaches: &Value) -> bool {
    let [ours, apaches] = [ours, apaches].map(|answer| {
        let mut answer = answer.clone();
        let queues = answer.pointer_mut("/body/offsetTable").and_then(Value::as_object_mut);
        for (_, queue) in queues.into_iter().flatten() {
            remove(queue, &["pullOffset"]);
        }
        answer
    });
    ours == apaches
}

fn remove(object: &mut Value, names: &[&str]) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn records(answer: &mut Value) -> impl Iterator<Item = &mut Value> {
    answer
        .get_mut("records")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn remove_properties(answer: &mut Value, names: &[&str]) {
    for record in records(answer) {
        remove(&mut record["properties"], names);
    }
}

fn remove_unused_properties(_: &Step, answer: &mut Value) {
    remove_properties(answer, &["WAIT"]);
    for record in records(answer).filter(|record| record["topic"].as_str().unwrap().starts_with("%DLQ%")) {
        if matches!(record["properties"]["DELAY"].as_str(), Some("0" | "-1")) {
            remove(&mut record["properties"], &["DELAY"]);
        }
    }
}

fn remove_unused_fields(step: &Step, answer: &mut Value) {
    let names = [
        "topicSysFlag",
        "groupSysFlag",
        "forbiddenType",
        "IS_SUPPORT_HEART_BEAT_V2",
        "IS_SUB_CHANGE",
    ];
    remove(&mut answer["fields"], &names);
    let is_refusal = !matches!(answer["code"].as_i64(), Some(0 | 10..=12));
    if is_refusal || step.code == 370 {
        remove(&mut answer["fields"], &["MSG_REGION", "TRACE_ON"]);
    }
    if is_refusal {
        remove(&mut answer["fields"], &["popTime", "invisibleTime", "reviveQid"]);
    }
}

fn remove_pop_hints(step: &Step, answer: &mut Value) {
    if step.code != 200_050 {
        return;
    }
    remove(&mut answer["fields"], &["restNum"]);
    let has_filter = !matches!(step.fields["exp"].as_str(), Some("" | "*"));
    if has_filter || answer["code"] != 0 {
        remove(&mut answer["fields"], &["startOffsetInfo"]);
    }
    if answer["code"] != 0 {
        remove(&mut answer["fields"], &["msgOffsetInfo"]);
    }
}

fn remove_made_up_keys(_: &Step, answer: &mut Value) {
    if answer["fields"]["transactionId"] == "made up" {
        remove(&mut answer["fields"], &["transactionId"]);
    }
    for record in records(answer).filter(|record| record["properties"]["UNIQ_KEY"] == "made up") {
        remove(&mut record["properties"], &["UNIQ_KEY"]);
    }
}
