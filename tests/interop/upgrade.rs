//! The upgrades from release 0.1.0 in `docs/upgrading.md`, under a Java client's load with scheduled and transactional
//! messages. That release is built from this repository's history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use mqstore::{Config, Store};
use serde_json::json;

use crate::client::Client;
use crate::failover::{CLUSTER, CONTROLLER, QUICK, QUICK_TO_ELECT, last_term};
use crate::history::{Load, assert_same_logs};
use crate::jvm;
use crate::network::Host;
use crate::servers::{Server, wait_until};
use crate::support::{assert_verifies, contents};

const OLD_COMMIT: &str = "818c2c9";
const NEW: &str = env!("CARGO_BIN_EXE_mqstore");
const BROKER_PORT: u16 = 10911;
const TOPIC: [&str; 2] = ["--topic", "load:4"];
/// How many messages are acknowledged between two steps of an upgrade.
const MESSAGES_PER_STEP: u64 = 400;

static OLD: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(OLD_COMMIT);
    let archive = dir.join("source.tar");
    fs::create_dir_all(&dir).unwrap();
    let mut export = Command::new("git");
    export.current_dir(env!("CARGO_MANIFEST_DIR"));
    jvm::run(export.args(["archive", OLD_COMMIT, "--output"]).arg(&archive));
    tar::Archive::new(fs::File::open(archive).unwrap())
        .unpack(&dir)
        .unwrap();
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(&dir).env("CARGO_PROFILE_DEV_DEBUG", "false");
    jvm::run(build.args(["build", "--locked", "--target-dir", "target"]));
    dir.join("target/debug/mqstore")
});

fn start(program: impl AsRef<Path>, host: &Host, name: &str, settings: &str) -> Server {
    let settings = format!("mappedFileSizeCommitLog=131072\n{QUICK}\n{settings}");
    Server::mqstore(program.as_ref(), host, name, &settings, &TOPIC).ready()
}

/// Has release 0.1.0 store a topic and an offset that no client touches. That release keeps neither in its log.
fn add_idle_metadata(host: &Host) {
    let mut client = Client::over(host.connect(BROKER_PORT).unwrap());
    let topic = json!({"topic": "idle", "readQueueNums": 3, "writeQueueNums": 3, "perm": 6});
    client.ask(17, topic).ok();
    let offset = json!({"consumerGroup": "idle", "topic": "load", "queueId": 0, "commitOffset": 1});
    client.ask(15, offset).ok();
}

fn assert_has_metadata(dir: &Path) {
    let store = Store::open_read_only(dir, Config::default()).unwrap();
    assert_eq!(store.topic("idle").unwrap().unwrap().queues, 3);
    assert_eq!(store.committed_offset("idle", "load", 0).unwrap(), Some(1));
    assert_verifies(dir, &Config::default());
}

#[test]
#[ignore = "needs a JVM, root and the repository's history"]
fn a_lone_broker_is_upgraded_and_only_its_backup_goes_back() {
    let host = Host::alone();
    let dir = host.path("store");
    let old = start(&*OLD, &host, "store", "");
    let mut load = Load::with_held(&host, 4);
    load.await_more(MESSAGES_PER_STEP);
    add_idle_metadata(&host);
    old.stop();
    jvm::run(Command::new(&*OLD).arg("backup").arg(&dir).arg(host.path("backup")));
    jvm::run(host.command(NEW).arg("check").arg(&dir));
    let new = start(NEW, &host, "store", "");
    load.await_more(MESSAGES_PER_STEP);
    let history = load.finish();
    new.stop();
    history.check(&[("broker-a", &dir)]);
    assert_has_metadata(&dir);

    let before = contents(&dir);
    let refused = Command::new(&*OLD).arg("recover").arg(&dir).output().unwrap();
    let reason = String::from_utf8_lossy(&refused.stderr);
    assert!(
        !refused.status.success() && reason.contains("format of a later release"),
        "{reason}"
    );
    assert!(contents(&dir) == before, "the old release has changed the store");

    let _old = start(&*OLD, &host, "backup", "");
    Load::start(&host, 4).await_more(MESSAGES_PER_STEP);
}

#[test]
#[ignore = "needs a JVM, root and the repository's history"]
fn a_master_and_its_replica_are_upgraded_in_turn() {
    const MASTER: &str = "namesrvAddr=127.0.0.1:9876\nbrokerRole=SYNC_MASTER\nhaSendHeartbeatInterval=200";
    const REPLICA: &str = "namesrvAddr=127.0.0.1:9876\nbrokerRole=SLAVE\nbrokerId=1\nlistenPort=10921";
    let host = Host::alone();
    let _name_server = Server::name_server(&host, "").ready();
    let master = start(&*OLD, &host, "master", MASTER);
    let replica = start(&*OLD, &host, "replica", REPLICA);
    let mut load = Load::with_held(&host, 4);
    load.await_more(MESSAGES_PER_STEP);
    add_idle_metadata(&host);

    replica.stop();
    let replica = start(NEW, &host, "replica", REPLICA);
    load.await_more(MESSAGES_PER_STEP);
    master.stop();
    let master = start(NEW, &host, "master", MASTER);
    load.await_more(MESSAGES_PER_STEP);

    let history = load.finish();
    let dirs = [host.path("master"), host.path("replica")];
    assert_same_logs(&[&dirs[0], &dirs[1]]);
    master.stop();
    replica.stop();
    for dir in &dirs {
        history.check(&[("broker-a", dir)]);
        assert_has_metadata(dir);
    }
}

#[test]
#[ignore = "needs a JVM, root and the repository's history"]
fn three_brokers_under_a_controller_are_upgraded_in_turn() {
    let [services, controllers, first, second, third] = Host::joined();
    let _name_server = Server::name_server(&services, "").ready();
    let _controller = Server::controller(&controllers, CONTROLLER).ready();
    let settings = format!("{CLUSTER}\n{QUICK_TO_ELECT}");
    let hosts = [first, second, third];
    let mut brokers = Vec::from_iter(hosts.iter().map(|host| start(&*OLD, host, "store", &settings)));
    let newest_term = |brokers: &[Server]| brokers.iter().filter_map(last_term).max_by_key(|(epoch, _)| *epoch);
    let await_in_sync = |brokers: &[Server], count: usize| {
        wait_until(&format!("{count} brokers are in sync"), || {
            newest_term(brokers).is_some_and(|(_, size)| size == count)
        });
    };
    await_in_sync(&brokers, 3);
    let mut load = Load::with_held(&services, 4);
    load.await_more(MESSAGES_PER_STEP);

    let master = (0..3).max_by_key(|index| last_term(&brokers[*index])).unwrap();
    add_idle_metadata(&hosts[master]);
    let replicas = (0..3).filter(|index| *index != master);
    for index in replicas.chain([master]) {
        brokers.remove(index).stop();
        await_in_sync(&brokers, 2);
        brokers.insert(index, start(NEW, &hosts[index], "store", &settings));
        await_in_sync(&brokers, 3);
        load.await_more(MESSAGES_PER_STEP);
    }

    let history = load.finish();
    let dirs = hosts.each_ref().map(|host| host.path("store"));
    assert_same_logs(&dirs.each_ref().map(PathBuf::as_path));
    brokers.into_iter().for_each(Server::stop);
    for dir in &dirs {
        history.check(&[("broker-a", dir)]);
        assert_has_metadata(dir);
    }
}
