//! The metric families that have a series for each topic or group. Each keeps only its highest values, up to a cap.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::exposition::{Exposition, Family};
use crate::ConsumerOffset;
use crate::broker::core::Core;
use crate::broker::core::error::Result;

/// The values of a family, by the values of their labels.
type Series<const N: usize> = Vec<([String; N], u64)>;

const GROUP_AND_TOPIC: [&str; 2] = ["group", "topic"];

struct Cap {
    max_series: usize,
    omitted_count: usize,
}

impl Cap {
    fn keep_highest<const N: usize>(&mut self, mut series: Series<N>) -> Series<N> {
        series.sort_by(|one, other| (Reverse(one.1), &one.0).cmp(&(Reverse(other.1), &other.0)));
        self.omitted_count += series.len().saturating_sub(self.max_series);
        series.truncate(self.max_series);
        series
    }
}

/// This may wait for the disk.
pub fn add_all(out: &mut Exposition, core: &Core, max_series: usize) -> Result<()> {
    let mut cap = Cap {
        max_series,
        omitted_count: 0,
    };
    add_traffic(out, core, &mut cap);
    add_groups(out, core, &mut cap)?;
    add_lag(out, core, &mut cap)?;
    out.gauge(
        "omitted_series",
        "Series of topics and groups that maxMetricSeries leaves out",
    )
    .set(cap.omitted_count as u64);
    Ok(())
}

fn fill<const N: usize>(family: &mut Family, label_names: [&'static str; N], series: &Series<N>) {
    for (label_values, value) in series {
        let labels: [_; N] = std::array::from_fn(|index| (label_names[index], label_values[index].as_str()));
        family.add(&labels, *value);
    }
}

fn add_traffic(out: &mut Exposition, core: &Core, cap: &mut Cap) {
    let meters = &core.counts.by_topic;
    let mut messages = Series::new();
    let mut bytes = Series::new();
    meters.for_each_topic(|topic, received| {
        messages.push(([topic.to_owned()], received.total().count));
        bytes.push(([topic.to_owned()], received.total().bytes));
    });
    let family = out.counter("topic_received_messages", "Messages from producers to a topic");
    fill(family, ["topic"], &cap.keep_highest(messages));
    let family = out.counter("topic_received_bytes", "The room that those messages took in the log");
    fill(family, ["topic"], &cap.keep_highest(bytes));

    let mut delivered = Series::new();
    meters.for_each_group(|topic, group, meters| {
        delivered.push(([group.to_owned(), topic.to_owned()], meters.delivered.total().count));
    });
    let family = out.counter("group_delivered_messages", "Messages of a topic to a group's consumers");
    fill(family, GROUP_AND_TOPIC, &cap.keep_highest(delivered));
}

fn add_groups(out: &mut Exposition, core: &Core, cap: &mut Cap) -> Result<()> {
    let mut members = Series::new();
    core.members
        .for_each_group(|name, group| members.push(([name.to_owned()], group.members.len() as u64)));
    let family = out.gauge(
        "online_consumers",
        "A group's members. A group that has none has no series",
    );
    fill(family, ["group"], &cap.keep_highest(members));

    let dead_letters = core.queries.kept_dead_letter_counts()?.into_iter();
    let dead_letters = dead_letters.map(|(group, count)| ([group], count)).collect();
    let family = out.gauge(
        "dead_letter_messages",
        "The messages that a group's dead-letter topic keeps",
    );
    fill(family, ["group"], &cap.keep_highest(dead_letters));
    Ok(())
}

fn add_lag(out: &mut Exposition, core: &Core, cap: &mut Cap) -> Result<()> {
    let mut queues_by_labels: BTreeMap<[String; 2], Vec<ConsumerOffset>> = BTreeMap::new();
    for queue in core.progress.consumer_offsets()? {
        if !core.progress.is_consumed(&queue.group, &queue.topic) {
            continue;
        }
        let labels = [queue.group.clone(), queue.topic.clone()];
        queues_by_labels.entry(labels).or_default().push(queue);
    }
    let mut lags = Series::new();
    for (labels, queues) in &queues_by_labels {
        lags.push((labels.clone(), queues.iter().map(|queue| queue.lag).sum()));
    }
    let lags = cap.keep_highest(lags);
    let family = out.gauge("consumer_lag_messages", "What a group has yet to consume");
    fill(family, GROUP_AND_TOPIC, &lags);

    let mut ages = Series::new();
    for (labels, _) in lags {
        let mut oldest_secs = 0;
        for queue in queues_by_labels[&labels].iter().filter(|queue| queue.lag > 0) {
            let age = core.progress.lag_age(&queue.topic, queue.queue_id, queue.offset)?;
            oldest_secs = oldest_secs.max(age.as_secs());
        }
        ages.push((labels, oldest_secs));
    }
    let family = out.gauge(
        "consumer_lag_seconds",
        "How long the oldest of those messages has waited",
    );
    fill(family, GROUP_AND_TOPIC, &ages);
    Ok(())
}
