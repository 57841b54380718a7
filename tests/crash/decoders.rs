//! The quick, seeded version of the fuzz target: no input makes a decoder panic.

use std::fs;

use fastrand::Rng;
use mqstore::seam::decode_everything;
use mqstore::{Message, Store};

use crate::support::*;
use crate::with_seeds;

/// Real bytes of every kind, to start from.
fn corpus() -> Vec<Vec<u8>> {
    let dir = scratch();
    let mut corpus = Vec::new();
    for record_crc in [true, false] {
        let store = Store::open(dir.path(), tiny().record_crc(record_crc)).unwrap();
        let long = format!("%RETRY%{}", "g".repeat(200));
        for topic in ["SCHEDULE_TOPIC_XXXX", &long] {
            let message = Message::new(topic, "body")
                .tag("订单")
                .key("a")
                .key("b")
                .property("DELAY", "2")
                .born_host("[::1]:1".parse().unwrap());
            corpus.push(
                store
                    .get_at(store.put(&message).unwrap().log_offset)
                    .unwrap()
                    .unwrap()
                    .record()
                    .as_bytes()
                    .to_vec(),
            );
        }
    }
    corpus.push(fs::read(dir.path().join("mqstore.checkpoint")).unwrap()[..240].to_vec());
    corpus.extend(
        contents(&dir.path().join("mqstore"))
            .into_values()
            .chain(contents(&dir.path().join("index")).into_values()),
    );
    corpus.push(b"2\n0\n1-0\n2-4096\n".to_vec());
    corpus
}

#[test]
fn no_mutation_of_real_bytes_makes_a_decoder_panic() {
    let corpus = corpus();
    assert!(corpus[..4].iter().all(|record| decode_everything(record) >= 3));
    let mut taken = 0;
    with_seeds(100_000, |seed| {
        let mut random = Rng::with_seed(seed);
        let mut bytes = corpus[random.usize(..corpus.len())].clone();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len().max(1));
            match random.u8(..5) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, random.u8(..)),
                2 => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xFF),
                3 => bytes
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|byte| *byte = [0, 1, 2, 0x7F, 0x80][seed as usize % 5]),
                _ => bytes
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|byte| *byte ^= 1 << (seed % 8)),
            }
        }
        taken += usize::from(decode_everything(&bytes) > 0);
        1
    });
    assert!(
        (10_000..90_000).contains(&taken),
        "{taken} inputs got past the first checks"
    );
}
