//! The same messages give the same files.

use fastrand::Rng;
use mqstore::Store;

use crate::java::{Java, WITH_CRC, config};
use crate::jvm::{KAFKA, ROCKETMQ_4, ROCKETMQ_5};
use crate::samples::{self, Sample};
use crate::support::seams::Steered;
use crate::support::*;

/// Our clock is set to Java's store times, and Java is given our order of properties, so that no byte is excused.
#[test]
#[ignore = "needs a JVM"]
fn log_queues_and_index_are_identical() {
    for (peer, record_crc) in [(ROCKETMQ_5, true), (ROCKETMQ_5, false), (ROCKETMQ_4, false)] {
        let (javas, ours, clock, mut random) = (scratch(), scratch(), Steered::new(), Rng::with_seed(1));
        let mut java = Java::start(peer, javas.path(), if record_crc { &[WITH_CRC] } else { &[] });
        let store = Store::open(ours.path(), config(peer).record_crc(record_crc).seam(clock.clone())).unwrap();
        let (mut first_time, mut puts) = (None, 0);
        // Index entries count seconds, so the run must last through some.
        loop {
            let samples = Sample::put_for(peer, &mut random);
            let (log_offset, time) = java.put(&samples);
            clock.set_time(time);
            assert_eq!(
                samples::put(&store, &samples)[0].log_offset,
                log_offset,
                "{}: {samples:?}",
                peer.version
            );
            puts += 1;
            if puts >= 600 && time > *first_time.get_or_insert(time) + 1500 {
                break;
            } else if puts >= 600 {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        }
        let log_end = store.status().written;
        java.close();
        store.close().unwrap();

        for kind in ["commitlog", "consumequeue", "index"] {
            let [mut javas, ours] = [&javas, &ours].map(|dir| contents(&dir.path().join(kind)));
            javas.retain(|name, _| kind != "commitlog" || name.to_str().unwrap().parse::<u64>().unwrap() < log_end);
            assert!(
                ours.len() > 2 && ours.len() == javas.len(),
                "{}: {} against {} files in {kind}",
                peer.version,
                ours.len(),
                javas.len()
            );
            for ((javas_name, javas), (name, ours)) in javas.iter().zip(&ours) {
                assert!(kind == "index" || javas_name == name);
                let difference = javas.iter().zip(ours).position(|(java, our)| java != our);
                assert_eq!(
                    (difference, javas.len()),
                    (None, ours.len()),
                    "{}: {kind}/{}",
                    peer.version,
                    name.display()
                );
            }
        }
    }
}

#[test]
#[ignore = "needs a JVM"]
fn the_benchmarks_other_peer_compiles() {
    assert!(KAFKA.class_path().contains("kafka-storage-4.4.0.jar"));
}
