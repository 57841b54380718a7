//! One directory, and both programs.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Error, FlushMode, Store};

use crate::java::{Java, LOG_FILE, VERIFYING, WITH_CRC, assert_both_have, config, records};
use crate::jvm::{Peer, ROCKETMQ_4, ROCKETMQ_5, Speaker};
use crate::samples::{self, Sample};
use crate::support::*;

const JOB: &str = "MQSTORE_INTEROP_JOB";

fn puts(peer: Peer, seed: u64, count: usize) -> Vec<Vec<Sample>> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(|_| Sample::put_for(peer, &mut random)).collect()
}

/// In a child process, puts until it is killed. In the test itself, does nothing.
fn take_over() {
    let Ok(job) = std::env::var(JOB) else { return };
    let (version, seed, dir): (String, u64, String) = serde_json::from_str(&job).unwrap();
    let (peer, quick) = (
        if version == ROCKETMQ_4.version {
            ROCKETMQ_4
        } else {
            ROCKETMQ_5
        },
        Duration::from_millis(3),
    );
    let config = config(peer).flush_mode(if seed % 2 == 0 {
        FlushMode::Sync
    } else {
        FlushMode::Async
    });
    let store = Store::open(
        dir,
        config
            .flush_interval(quick)
            .checkpoint_interval(quick)
            .index_checkpoint_interval(3 * quick),
    )
    .unwrap();
    for (samples, _) in puts(peer, seed, 1000).iter().zip(std::io::stdin().lines()) {
        samples::put(&store, samples);
        println!("\n@{{}}");
    }
    std::process::exit(1);
}

/// Has `side` acknowledge `count` puts, and kills it while some more are under way. Returns all that it was sent.
fn kill_among_puts(mut side: Side, puts: &[Vec<Sample>], count: usize) -> Vec<Sample> {
    for (number, samples) in puts[..count + 10].iter().enumerate() {
        side.send(samples);
        if number >= 10 {
            side.speaker().hear();
        }
    }
    side.speaker().kill();
    puts[..count + 10].concat()
}

enum Side {
    Ours(Speaker),
    Javas(Java),
}

impl Side {
    fn ours(peer: Peer, seed: u64, dir: &Path) -> Self {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--include-ignored",
            "--nocapture",
        ]);
        command.env(JOB, serde_json::json!([peer.version, seed, dir]).to_string());
        Self::Ours(Speaker::start(command))
    }

    fn speaker(&mut self) -> &mut Speaker {
        let (Self::Ours(speaker) | Self::Javas(Java(speaker))) = self;
        speaker
    }

    fn send(&mut self, samples: &[Sample]) {
        match self {
            Self::Ours(speaker) => std::io::Write::write_all(speaker.process.stdin.as_mut().unwrap(), b"\n").unwrap(),
            Self::Javas(java) => java.send(samples),
        }
    }
}

/// The messages that a kill may have left: those acknowledged, and any start of the rest.
struct History {
    samples: Vec<Sample>,
    acknowledged: usize,
}

impl History {
    fn add(&mut self, sent: Vec<Sample>, acknowledged: &[Vec<Sample>]) {
        self.acknowledged = self.samples.len() + acknowledged.concat().len();
        self.samples.extend(sent);
    }

    fn settle(&mut self, found: usize) -> &[Sample] {
        assert!(
            (self.acknowledged..=self.samples.len()).contains(&found),
            "{found} of {} acknowledged messages",
            self.acknowledged
        );
        self.samples.truncate(found);
        &self.samples
    }
}

/// Each round we append and stop or are killed, and then Java does. Each must find all that the other left.
fn back_and_forth(peer: Peer, settings: &[&str], rounds: u64) {
    let (dir, mut history) = (
        scratch(),
        History {
            samples: Vec::new(),
            acknowledged: 0,
        },
    );
    let dir = dir.path();
    for round in 0..rounds {
        let ours = puts(peer, 100 + round, 130);
        if round % 2 == 0 {
            history.add(
                kill_among_puts(Side::ours(peer, 100 + round, dir), &ours, 120),
                &ours[..120],
            );
        } else {
            let store = Store::open(dir, config(peer)).unwrap();
            assert!(
                store.recovery().adopted,
                "our checkpoint from before Java ran was trusted"
            );
            ours.iter().for_each(|samples| _ = samples::put(&store, samples));
            history.add(ours.concat(), &ours);
        }

        let mut java = Java::start(peer, dir, settings);
        let answers = java.answers();
        assert_both_have(&answers, dir, peer, history.settle(records(&answers).len()));
        let javas = puts(peer, 200 + round, 90);
        if round / 2 % 2 == 0 {
            history.add(kill_among_puts(Side::Javas(java), &javas, 80), &javas[..80]);
        } else {
            javas.iter().for_each(|samples| _ = java.put(samples));
            java.close();
            history.add(javas.concat(), &javas);
        }
        let found = mqstore::verify(dir, &config(peer), |_| ()).unwrap();
        assert!(found.is_clean(), "round {round}: {found:#?}");
        history.settle(found.records as usize);
    }
    Store::open(dir, config(peer)).unwrap().close().unwrap();
    assert_verifies(dir, &config(peer));
    assert_both_have(&Java::start(peer, dir, settings).answers(), dir, peer, &history.samples);
}

#[test]
#[ignore = "needs a JVM"]
fn a_directory_goes_back_and_forth_with_5_5() {
    take_over();
    back_and_forth(ROCKETMQ_5, &[], 8);
}

#[test]
#[ignore = "needs a JVM"]
fn a_directory_goes_back_and_forth_with_5_5_verifying_whole_records() {
    take_over();
    back_and_forth(ROCKETMQ_5, &[WITH_CRC, VERIFYING], 4);
}

#[test]
#[ignore = "needs a JVM"]
fn a_directory_goes_back_and_forth_with_4_9() {
    take_over();
    back_and_forth(ROCKETMQ_4, &[], 4);
}

#[test]
#[ignore = "needs a JVM"]
fn we_are_refused_while_java_holds_the_directory() {
    for peer in [ROCKETMQ_5, ROCKETMQ_4] {
        let dir = scratch();
        let java = Java::start(peer, dir.path(), &[]);
        assert!(matches!(
            Store::open(dir.path(), config(peer)),
            Err(Error::Locked { .. })
        ));
        assert_eq!(
            Store::open_read_only(dir.path(), config(peer))
                .unwrap()
                .recovery()
                .shutdown,
            mqstore::Shutdown::Running
        );
        java.close();
    }
}

#[test]
#[ignore = "needs a JVM"]
fn java_started_on_our_live_store_costs_no_message() {
    was_logged(&[]);
    for peer in [ROCKETMQ_5, ROCKETMQ_4] {
        let (dir, mut sent, mut puts) = (scratch(), Vec::new(), puts(peer, 1, 1000).into_iter());
        let clock = crate::support::seams::Steered::new();
        let quiet = untimed(config(peer)).flush_mode(FlushMode::Sync);
        let store = Store::open(dir.path(), quiet.seam(clock.clone())).unwrap();
        let mut put = || {
            sent.extend(
                puts.next()
                    .inspect(|samples| _ = samples::put(&store, samples))
                    .unwrap(),
            )
        };
        let started = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        // Far enough into a file that the next one is there, and empty.
        while store.status().written < 5 * LOG_FILE || store.status().written % LOG_FILE < LOG_FILE / 2 {
            // Java spares an index file that ends in the same millisecond as the last full one.
            clock.set_time(started + store.status().written as i64 / 100);
            put();
        }
        store.checkpoint().unwrap();
        let next = format!(
            "{}/commitlog/{:020}",
            dir.path().display(),
            store.status().written.next_multiple_of(LOG_FILE)
        );
        wait_until("the next file is there", || Path::new(&next).exists());

        let refusal = Java::launch(peer, dir.path(), &[]).0.try_hear().unwrap();
        assert!(refusal["error"].as_str().unwrap().contains("Lock failed"), "{refusal}");
        (0..100).for_each(|_| put());
        let killed = copy_of(dir.path());
        store.close().unwrap();
        assert!(
            was_logged(&[&next, "put back"]) && was_logged(&[dir.path().join("index").to_str().unwrap(), "put back"])
        );

        Store::open(killed.path(), config(peer)).unwrap().close().unwrap();
        for dir in [dir.path(), killed.path()] {
            assert_verifies(dir, &config(peer));
            assert_both_have(&Java::start(peer, dir, &[]).answers(), dir, peer, &sent);
        }
    }
}

#[test]
#[ignore = "needs a JVM"]
fn java_reads_a_repaired_store_to_its_end() {
    for (peer, settings) in [(ROCKETMQ_5, &[WITH_CRC, VERIFYING][..]), (ROCKETMQ_4, &[])] {
        let dir = scratch();
        let store = Store::open(dir.path(), config(peer)).unwrap();
        let receipts: Vec<_> = puts(peer, 2, 400)
            .iter()
            .flat_map(|samples| samples::put(&store, samples))
            .collect();
        let (queues, log_end) = (store.queues().unwrap(), store.status().written);
        store.close().unwrap();
        let file = |number: u64| dir.path().join(format!("commitlog/{:020}", number * LOG_FILE));
        flip_bit(&file(0), receipts[3].log_offset + 60, 1);
        overwrite(&file(1), 4096, &[0; 4096]);
        std::fs::remove_file(file(3)).unwrap();
        let repair = mqstore::repair(dir.path(), &config(peer), |_| ()).unwrap();
        assert_eq!(repair.holes.len(), 3);

        // Without queues or a checkpoint, Java has only the log to go by, and checks all of it.
        ["consumequeue", "index"]
            .iter()
            .for_each(|kind| std::fs::remove_dir_all(dir.path().join(kind)).unwrap());
        ["abort", "checkpoint"]
            .iter()
            .for_each(|name| std::fs::write(dir.path().join(name), "").unwrap());
        let answers = Java::start(peer, dir.path(), settings).answers();
        assert_eq!(answers[0]["max_physical_offset"], log_end);
        let javas_queues = answers
            .iter()
            .filter(|line| line["type"] == "queue")
            .map(|line| line["max_offset"].as_u64().unwrap());
        assert!(javas_queues.eq(queues.iter().map(|queue| queue.offsets.end)));
        let intact = records(&answers)
            .into_values()
            .filter(|line| line["prepared_transaction_offset"] == 0)
            .count();
        assert_eq!(intact as u64, repair.intact_records);
    }
}

#[test]
#[ignore = "needs a JVM"]
fn a_scan_follows_java_as_it_writes() {
    for peer in [ROCKETMQ_5, ROCKETMQ_4] {
        let (dir, puts) = (scratch(), puts(peer, 4, 400));
        let mut java = Java::start(peer, dir.path(), &[]);
        java.put(&puts[0]);
        let store = Store::open_read_only(dir.path(), config(peer)).unwrap();
        let mut scan = store.scan(0);
        std::thread::scope(|scope| {
            scope.spawn(|| puts[1..].iter().for_each(|samples| _ = java.put(samples)));
            for sample in puts.iter().flatten() {
                let is_sample = |record: mqstore::Record<'_>| {
                    assert_eq!((record.topic(), record.body()), (&*sample.topic, &*sample.body))
                };
                wait_until("Java has put it", || {
                    scan.next_record().unwrap().map(is_sample).is_some()
                });
            }
        });
        assert!(scan.log_offset() > 5 * LOG_FILE);
    }
}
