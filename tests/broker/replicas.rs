//! How topics, groups and offsets reach a replica, and what a master does while its replica is silent.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::client::{Client, Frame, frame, send_fields};
use crate::server::Server;
use crate::support::{scratch, wait_until};

const ALL_TOPICS: i64 = 21;
const STATUS: i64 = 28;
const REGISTER: i64 = 103;

fn start_replica(dir: &Path, master: &Server, args: &str) -> Server {
    let ha_address = master.facts["ha_listen"].as_str().unwrap();
    let role = format!("--set brokerRole=SLAVE --set brokerId=1 --set haMasterAddress={ha_address}");
    let replica = Server::start(dir, &format!("{role} {args}"));
    wait_until("it is in sync", || master.metric("in_sync_replicas") == 1.0);
    replica
}

fn topic_fields(topic: &str, queues: u32) -> Value {
    json!({"topic": topic, "readQueueNums": queues, "writeQueueNums": queues, "perm": 6})
}

/// The number of queues in the topic's route, if the broker lists the topic.
fn queues_of(client: &mut Client, topic: &str) -> Option<u64> {
    let names = client.ask(206, json!({})).ok().json();
    names["topicList"]
        .as_array()
        .unwrap()
        .iter()
        .find(|name| *name == topic)?;
    client.ask(105, json!({"topic": topic})).ok().json()["queueDatas"][0]["readQueueNums"].as_u64()
}

#[test]
fn a_replica_has_topics_groups_and_offsets_without_a_name_server() {
    let dirs = [scratch(), scratch()];
    let master = Server::start(dirs[0].path(), "--set brokerRole=SYNC_MASTER");
    let mut client = master.client();
    client.ask(17, topic_fields("early", 2)).ok();
    let replica = start_replica(dirs[1].path(), &master, "");
    let mut reader = replica.client();
    wait_until("it has the older topic", || queues_of(&mut reader, "early") == Some(2));

    client.ask(17, topic_fields("t", 3)).ok();
    client.send("t", "", "m").ok();
    let queue = json!({"consumerGroup": "g", "topic": "t", "queueId": 0, "commitOffset": 1});
    client.ask(15, queue.clone()).ok();
    let settings = json!({"groupName": "readers", "consumeEnable": false});
    client.ask_with(200, json!({}), settings.to_string()).ok();
    client.ask(215, json!({"topic": "early"})).ok();
    wait_until("it has the deletion", || queues_of(&mut reader, "early").is_none());
    assert_eq!(queues_of(&mut reader, "t"), Some(3));
    wait_until("it has the group", || reader.pull("t", 0).code() == 16);
    wait_until("it has the offset", || {
        reader.ask(14, queue.clone()).header["extFields"]["offset"] == "1"
    });

    drop((master, replica));
    let promoted = Server::start(dirs[1].path(), "--set brokerRole=ASYNC_MASTER");
    assert_eq!(queues_of(&mut promoted.client(), "t"), Some(3));
    assert_eq!(promoted.client().ask(14, queue).number("offset"), 1);
}

#[test]
fn changes_that_wait_for_a_silent_replica_hold_up_no_other_request() {
    let dirs = [scratch(), scratch()];
    let patient = "--set brokerRole=SYNC_MASTER --set slaveTimeout=600000 --set haMaxTimeSlaveNotCatchup=600000 \
                   --set haHousekeepingInterval=600000";
    let master = Server::start(dirs[0].path(), patient);
    let replica = start_replica(dirs[1].path(), &master, "");
    let mut client = master.client();
    let sent = client.send("t", "", "m").ok();

    replica.signal(libc::SIGSTOP);
    // There are more of each kind than the broker has threads that may block.
    let mut waiting = Vec::new();
    for number in 0..20 {
        waiting.push(client.start(17, topic_fields(&format!("set{number}"), 1), b""));
        waiting.push(client.start(310, send_fields(&format!("sent{number}"), ""), b"m"));
        let retry = json!({"group": format!("g{number}"), "offset": sent.log_offset()});
        waiting.push(client.start(36, retry, b""));
    }
    let end = client.ask(30, json!({"topic": "t", "queueId": 0})).ok();
    assert_eq!(end.number("offset"), 1);
    assert_eq!(client.pull("t", 0).bodies(), ["m"]);

    replica.signal(libc::SIGCONT);
    for opaque in waiting {
        client.reply(opaque).ok();
    }
}

#[test]
fn a_change_that_no_replica_confirms_fails_but_shows_and_can_be_repeated() {
    let dirs = [scratch(), scratch()];
    let hasty = "--set brokerRole=SYNC_MASTER --set slaveTimeout=50 --set haMaxTimeSlaveNotCatchup=600000";
    let master = Server::start(dirs[0].path(), hasty);
    let replica = start_replica(dirs[1].path(), &master, "");
    let mut client = master.client();

    replica.signal(libc::SIGSTOP);
    wait_until("the replica has stopped", || client.send("probe", "", "m").code() == 12);
    client.ask(17, topic_fields("t", 3)).fails(14, "slaveTimeout");
    assert_eq!(queues_of(&mut client, "t"), Some(3));
    assert_eq!(client.send("new", "", "m").code(), 12);
    assert_eq!(queues_of(&mut client, "new"), Some(4));
    client.join("client", "g", "t", "*");

    drop(replica);
    wait_until("it needs no replica", || {
        client.ask(17, topic_fields("t", 3)).code() == 0
    });
}

/// A NameServer that names itself as the master, and passes a replica's other requests on to the real one.
#[derive(Default)]
struct Relay {
    /// Whether it answers as a master whose log has no metadata, and which has the topic `copied`.
    acts_as_old_master: bool,
    seen_codes: Vec<i64>,
}

impl Relay {
    fn start(master: &Server) -> (String, Arc<Mutex<Self>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Arc::new(Mutex::new(Self::default()));
        let (shared, master_address) = (relay.clone(), master.address().to_owned());
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let (relay, master) = (shared.clone(), Client::to(&master_address));
                std::thread::spawn(move || Self::serve(&relay, socket.unwrap(), master));
            }
        });
        (address, relay)
    }

    fn serve(relay: &Mutex<Self>, socket: TcpStream, mut master: Client) {
        let own_address = socket.local_addr().unwrap().to_string();
        let mut replica = Client::over(socket);
        while let Some(request) = replica.read() {
            let mut reply = match request.code() {
                REGISTER => Frame {
                    header: json!({"code": 0, "flag": 1, "extFields": {"masterAddr": own_address}}),
                    body: Vec::new(),
                },
                code => relay.lock().unwrap().pass_on(code, &mut master),
            };
            reply.header["opaque"] = request.header["opaque"].clone();
            _ = replica.socket.write_all(&frame(&reply.header, &reply.body));
        }
    }

    fn pass_on(&mut self, code: i64, master: &mut Client) -> Frame {
        self.seen_codes.push(code);
        let mut reply = master.ask(code, json!({}));
        if self.acts_as_old_master && matches!(code, STATUS | ALL_TOPICS) {
            let mut body = reply.json();
            match code {
                STATUS => _ = body["table"].as_object_mut().unwrap().remove("mqstoreLogsMetadata"),
                _ => body["topicConfigTable"]["copied"] = topic_fields("copied", 5),
            }
            reply.body = body.to_string().into_bytes();
        }
        reply
    }
}

#[test]
fn a_replica_copies_the_tables_only_from_a_master_that_does_not_log_them() {
    let dirs = [scratch(), scratch()];
    let master = Server::start(dirs[0].path(), "--set brokerRole=SYNC_MASTER");
    let (address, relay) = Relay::start(&master);
    let settings = format!("--set namesrvAddr={address} --set slaveCopyPeriod=100");
    let replica = start_replica(dirs[1].path(), &master, &settings);
    let times_seen = |code| {
        relay
            .lock()
            .unwrap()
            .seen_codes
            .iter()
            .filter(|seen| **seen == code)
            .count()
    };
    wait_until("it has copied the delay offsets thrice", || times_seen(45) >= 3);
    assert_eq!([ALL_TOPICS, 201, 43].map(times_seen), [0; 3]);

    relay.lock().unwrap().acts_as_old_master = true;
    let mut reader = replica.client();
    wait_until("it has the topic", || queues_of(&mut reader, "copied") == Some(5));
    assert!(times_seen(201) > 0 && times_seen(43) > 0);
}

#[test]
fn a_commit_is_not_dropped_while_the_replica_lacks_the_carried_copy_of_its_transaction() {
    let dirs = [scratch(), scratch()];
    let files = "--set mappedFileSizeCommitLog=65536";
    let cleaning = "--set fileReservedTime=2s --set cleanResourceInterval=10 --set slaveTimeout=200";
    let master = Server::start(
        dirs[0].path(),
        &format!("--set brokerRole=SYNC_MASTER {files} {cleaning}"),
    );
    let replica = start_replica(dirs[1].path(), &master, files);
    let mut client = master.client();
    // These sends are stored even if the short `slaveTimeout` ends their wait.
    let half = client.send("t", "TRAN_MSG=true;PGROUP=deciders", "half");
    let filler = "x".repeat(40_000);
    client.send("filler", "", &filler);
    client.send("filler", "", &filler);
    wait_until("the replica has them", || client.send("probe", "", "m").code() == 0);

    replica.signal(libc::SIGSTOP);
    wait_until("the transaction is carried", || {
        master.metric("carried_messages_total") > 0.0
    });
    let commit = json!({
        "producerGroup": "deciders", "commitLogOffset": half.log_offset(),
        "tranStateTableOffset": half.number("queueOffset"), "commitOrRollback": 8,
    });
    let mut code = client.ask(37, commit.clone()).code();
    replica.signal(libc::SIGCONT);
    wait_until("a commit is taken", || {
        if code != 0 {
            code = client.ask(37, commit.clone()).code();
        }
        code == 0
    });
    assert_eq!(client.await_messages("t", 1)[0].body, "half");
}
