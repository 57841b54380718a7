//! The small stores in `tests/fixtures`, by which `cargo test` covers the format without a JVM.
//! With `MQSTORE_WRITE_FIXTURES` set, this replaces them.

use std::fs::{self, File};
use std::path::Path;

use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};

use crate::java::{Java, SETTINGS, WITH_CRC, assert_both_have};
use crate::jvm::{ROCKETMQ_4, ROCKETMQ_5};
use crate::samples::Sample;
use crate::support::*;

#[test]
#[ignore = "needs a JVM"]
fn we_read_what_java_wrote() {
    for (name, peer, settings, is_killed) in [
        ("5.5.1-crc", ROCKETMQ_5, &[WITH_CRC][..], false),
        ("5.5.1-killed", ROCKETMQ_5, &[], true),
        ("4.9.8", ROCKETMQ_4, &[], false),
    ] {
        let (root, mut random) = (scratch(), Rng::with_seed(3));
        let store = root.path().join("store");
        let mut java = Java::start(peer, &store, settings);
        let puts: Vec<_> = (0..220).map(|_| Sample::put_for(peer, &mut random)).collect();
        puts.iter().for_each(|samples| _ = java.put(samples));
        if is_killed {
            drop(java)
        } else {
            java.close()
        }

        let copy = copy_of(&store);
        let answers = Java::start(peer, copy.path(), settings).answers();
        assert_both_have(&answers, &store, peer, &puts.concat());
        if std::env::var_os("MQSTORE_WRITE_FIXTURES").is_some() {
            // 5.5 makes this even when it is unused, and it names the directory that it was made in.
            drop(fs::remove_dir_all(store.join("rocksdbstore")));
            fs::write(
                root.path().join("broker.conf"),
                [&SETTINGS, settings].concat().join("\n"),
            )
            .unwrap();
            fs::write(
                root.path().join("expected.jsonl"),
                answers.iter().map(|line| format!("{line}\n")).collect::<String>(),
            )
            .unwrap();
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/rocketmq-{name}.tar.gz"));
            let mut archive = tar::Builder::new(GzEncoder::new(File::create(path).unwrap(), Compression::best()));
            archive.sparse(false);
            archive.append_dir_all(name, root.path()).unwrap();
            archive.into_inner().unwrap().finish().unwrap();
        }
    }
}
