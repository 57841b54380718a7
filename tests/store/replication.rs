//! Masters and replicas in one process, over loopback. Rows 21, 26 and 27 of the known faults are here.

mod logged_state;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use mqstore::seam::{Call, Seam};
use mqstore::{Acks, Config, Error, GetOptions, Message, PutStatus, QueryOptions, Replication, Role, Store, Term};
use tempfile::TempDir;

use crate::support::*;

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

struct Node {
    store: Store,
    dir: TempDir,
    config: Config,
}

impl Node {
    fn with(config: Config, options: Replication) -> Self {
        let (dir, config) = (
            scratch(),
            on_demand(config).replication(options.heartbeat_interval(Duration::from_millis(20))),
        );
        Self {
            store: Store::open(dir.path(), config.clone()).unwrap(),
            dir,
            config,
        }
    }

    /// A put waits for as long as it takes.
    fn new() -> Self {
        Self::with(tiny(), Replication::default().ack_timeout(PATIENCE))
    }

    fn unacked() -> Self {
        Self::with(tiny(), Replication::default().acks(Acks::Master))
    }

    fn lead(&self) -> String {
        self.store.lead(ANY_PORT).unwrap().to_string()
    }

    /// As after `kill -9`.
    fn crashed(&self) -> Self {
        self.store.stand_by();
        self.store.checkpoint().unwrap();
        let dir = copy_of(self.dir.path());
        Self {
            store: Store::open(dir.path(), self.config.clone()).unwrap(),
            dir,
            config: self.config.clone(),
        }
    }

    fn in_sync(&self) -> usize {
        let Role::Master { replicas, .. } = self.store.role() else {
            panic!("it is no master")
        };
        replicas.iter().filter(|replica| replica.is_in_sync).count()
    }

    /// Grants every proposal, as a Controller would.
    #[track_caller]
    fn await_in_sync(&self, replicas: usize) {
        wait_until("the set has its size", || {
            self.store
                .propose_in_sync()
                .into_iter()
                .for_each(|ids| self.store.settle_in_sync(ids));
            self.in_sync() == replicas
        });
    }

    #[track_caller]
    fn await_trouble(&self, words: &str) {
        wait_until(
            words,
            || matches!(self.store.role(), Role::Replica { trouble: Some(error), .. } if error.to_string().contains(words)),
        );
    }

    #[track_caller]
    fn await_copy_of(&self, master: &Self) {
        wait_until("it has caught up", || {
            let is_following = matches!(self.store.role(), Role::Replica { is_following: true, .. });
            // A master may log its whole state when a replica connects.
            let end = master.store.status().written;
            let status = self.store.status();
            is_following
                && (status.written, status.dispatched) == (end, end)
                && self.store.get_at(0).is_ok()
                && get(self).is_ok()
        });
        assert!(log_records(&self.store) == log_records(&master.store));
    }

    fn close_and_verify(self) {
        self.store.close().unwrap();
        assert_verifies(self.dir.path(), &self.config);
    }
}

fn get(node: &Node) -> mqstore::Result<usize> {
    node.store
        .get("t", 0, 0, &GetOptions::default().max_count(9999))
        .map(|batch| batch.len())
}

/// A classic replica that does only what the test says.
fn peer(address: &str, log_end: u64) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket
        .set_read_timeout(Some(PATIENCE))
        .and_then(|()| socket.write_all(&log_end.to_be_bytes()))
        .unwrap();
    socket
}

#[test]
fn a_replica_builds_the_same_store_in_every_mode_across_rolls_and_restarts() {
    for (mode, other_mode) in MODES.into_iter().zip(MODES.into_iter().cycle().skip(1)) {
        let options = Replication::default().ack_timeout(PATIENCE);
        let (master, mut replica) = (
            Node::with(tiny().flush_mode(mode), options.clone()),
            Node::with(tiny().flush_mode(other_mode), options),
        );
        assert!(matches!(
            master.store.put(&Message::new("t", "m")),
            Err(Error::NotMaster { .. })
        ));
        let address = master.lead();
        for round in 0..3 {
            replica.store.follow(&address).unwrap();
            master.await_in_sync(1);
            for receipt in put_numbered(&master.store, 100 * round..100 * round + 100) {
                assert!(
                    receipt.status == PutStatus::Acknowledged && replica.store.status().committed > receipt.log_offset
                );
            }
            replica.await_copy_of(&master);
            replica = replica.crashed();
            master.await_in_sync(0);
        }
        assert!(matches!(
            master.store.put(&Message::new("t", "m")),
            Err(Error::TooFewInSync {
                in_sync: 1,
                min_in_sync: 2,
                ..
            })
        ));
        replica.store.follow(&address).unwrap();
        replica.await_copy_of(&master);
        assert!(matches!(
            replica.store.put(&Message::new("t", "m")),
            Err(Error::NotMaster { .. })
        ));
        assert_eq!(
            (
                bodies(&replica.store, "t", 0),
                replica.store.query("t", "k7", &QueryOptions::default()).unwrap().len()
            ),
            (numbered(0..300), 1)
        );
        replica.close_and_verify();
    }
}

#[test]
fn a_put_waits_for_the_whole_set_until_a_laggard_has_left_it_and_readers_wait_too() {
    let master = Node::with(
        tiny(),
        Replication::default()
            .ack_timeout(PATIENCE)
            .max_lag(Duration::from_secs(3)),
    );
    let (address, replica) = (master.lead(), Node::new());
    replica.store.follow(&address).unwrap();
    let mut laggard = peer(&address, 0);
    master.await_in_sync(2);
    let put = master.store.put_async(&Message::new("t", "m0"));
    wait_until("it is copied", || replica.store.status().written > 0);
    assert!(get(&master).unwrap() == 0 || master.in_sync() == 1);
    assert_eq!(
        (
            pollster::block_on(put).unwrap().status,
            master.in_sync(),
            get(&master).unwrap()
        ),
        (PutStatus::Acknowledged, 1, 1)
    );

    laggard.write_all(&master.store.status().written.to_be_bytes()).unwrap();
    master.await_in_sync(2);
}

#[test]
fn a_peer_that_lies_or_sends_junk_is_dropped_and_acknowledges_nothing() {
    let master = Node::with(tiny(), Replication::default().ack_timeout(PATIENCE));
    let address = master.lead();
    for first in [1, u64::from_be_bytes(*b"GET / HT")] {
        assert_eq!(peer(&address, first).read(&mut [0]).unwrap(), 0);
    }
    let mut liar = peer(&address, 0);
    master.await_in_sync(1);
    let put = master.store.put_async(&Message::new("t", "m"));
    liar.write_all(&(master.store.status().written + 1).to_be_bytes())
        .unwrap();
    assert_eq!(
        (pollster::block_on(put).unwrap().status, master.in_sync()),
        (PutStatus::Accepted, 0)
    );
}

#[test]
fn only_listed_addresses_are_admitted() {
    let (closed, replica) = (
        Node::with(tiny(), Replication::default().allowed(&[[192, 0, 2, 1].into()])),
        Node::new(),
    );
    assert!(
        replica
            .store
            .lead(([0, 0, 0, 0], 0).into())
            .unwrap_err()
            .to_string()
            .contains("haAllowedAddresses")
    );
    assert!(!matches!(peer(&closed.lead(), 0).read(&mut [0]), Ok(1)));
}

#[test]
fn a_replica_takes_records_in_any_pieces_and_none_that_is_damaged() {
    let (source, replica) = (scratch(), Node::unacked());
    let store = Store::open(source.path(), tiny()).unwrap();
    let receipts = put_numbered(&store, 0..100);
    let mut log: Vec<u8> = [0, LOG_FILE]
        .iter()
        .flat_map(|&base| std::fs::read(log_place(source.path(), base).0).unwrap())
        .collect();
    log.truncate(store.status().written as usize);
    log[receipts[90].log_offset as usize + 45] ^= 1;
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    replica
        .store
        .follow(&listener.local_addr().unwrap().to_string())
        .unwrap();
    let (mut socket, mut random, mut offset) = (listener.accept().unwrap().0, fastrand::Rng::with_seed(3), 0);
    while offset < log.len() {
        let piece = &log[offset..log.len().min(offset + random.usize(..200))];
        _ = socket.write_all(
            &[
                &(offset as u64).to_be_bytes()[..],
                &(piece.len() as u32).to_be_bytes(),
                piece,
            ]
            .concat(),
        );
        offset += piece.len();
    }
    replica.await_trouble("is damaged");
    assert_eq!(bodies(&replica.store, "t", 0), numbered(0..90));
}

#[test]
fn a_replica_of_another_log_or_file_size_says_so() {
    let [one, other, replica] = [(); 3].map(|()| Node::unacked());
    let addresses = [&one, &other].map(Node::lead);
    put_numbered(&one.store, 0..5);
    put_numbered(&other.store, 5..200);
    replica.store.follow(&addresses[0]).unwrap();
    replica.await_copy_of(&one);
    replica.store.follow(&addresses[1]).unwrap();
    replica.await_trouble("differs from ours");
    let larger = Node::with(tiny().log_file_size(2 * LOG_FILE), Replication::default());
    larger.store.follow(&addresses[1]).unwrap();
    larger.await_trouble("mappedFileSizeCommitLog");
}

#[test]
fn a_deleted_topic_is_gone_on_the_replica_too_and_goes_on_from_its_end() {
    let (master, replica) = (Node::new(), Node::new());
    replica.store.follow(&master.lead()).unwrap();
    master.await_in_sync(1);
    put_numbered(&master.store, 0..50);
    master.store.delete_topic("t").unwrap();
    put_numbered(&master.store, 50..53);
    replica.await_copy_of(&master);
    let replica = replica.crashed();
    replica.lead();
    assert_eq!(
        (
            bodies(&replica.store, "t", 0),
            replica.store.queue_range("t", 0).unwrap()
        ),
        (numbered(50..53), 50..53)
    );
}

#[test]
fn a_replica_whose_place_has_expired_reports_the_gap_and_resyncs_if_it_may() {
    let options = Replication::default().acks(Acks::Master);
    let master = Node::with(tiny().retention_size(2 * LOG_FILE), options.clone());
    let (address, [waiting, resyncing]) = (
        master.lead(),
        [false, true].map(|resync| Node::with(tiny(), options.clone().resync(resync))),
    );
    put_numbered(&master.store, 0..10);
    for replica in [&waiting, &resyncing] {
        replica.store.follow(&address).unwrap();
        replica.await_copy_of(&master);
        replica.store.stand_by();
    }
    put_numbered(&master.store, 10..500);
    assert!(master.store.clean().unwrap().log_start > LOG_FILE);
    waiting.store.follow(&address).unwrap();
    waiting.await_trouble("there is a gap");
    assert_eq!(bodies(&waiting.store, "t", 0), numbered(0..10));
    for replica in [resyncing, Node::unacked()] {
        replica.store.follow(&address).unwrap();
        replica.await_copy_of(&master);
        assert_eq!(bodies(&replica.store, "t", 0), bodies(&master.store, "t", 0));
        replica.close_and_verify();
    }
}

#[test]
fn a_deposed_master_acknowledges_nothing_shows_nothing_unconfirmed_and_cuts_its_tail() {
    let mut random = fastrand::Rng::with_seed(8);
    let (mut nodes, mut next, mut kept) = ([Node::new(), Node::new()], 0, Vec::new());
    for epoch in 1..=12 {
        let (old_id, new_id) = (u64::from(epoch % 2), u64::from(1 - epoch % 2));
        let [master, replica] = &nodes;
        let address = master
            .store
            .lead_with_epochs(ANY_PORT, &Term::new(epoch, old_id, []))
            .unwrap()
            .to_string();
        replica.store.follow_with_epochs(&address, new_id).unwrap();
        master.await_in_sync(1);
        // The first master's log may be all tail.
        let acknowledged = next..next + if epoch == 1 { 0 } else { random.usize(..90) };
        put_numbered(&master.store, acknowledged.clone());
        kept.extend(numbered(acknowledged.clone()));
        replica.await_copy_of(master);
        for node in &nodes {
            assert_eq!(bodies(&node.store, "t", 0), kept);
            assert_eq!(
                node.store.query("t", "lost", &QueryOptions::default()).unwrap().len(),
                0
            );
            assert_eq!(node.store.queue_range("only-lost", 0).unwrap(), 0..0);
        }
        next = acknowledged.end;

        // The replica is cut off. The master starts again within its term, and so still waits for it.
        replica.store.stand_by();
        master
            .store
            .lead_with_epochs(ANY_PORT, &Term::new(epoch, old_id, [new_id]))
            .unwrap();
        let lost = |n: usize| {
            master
                .store
                .put_async(&Message::new(["t", "only-lost"][n % 2], "lost").key("lost"))
        };
        let puts: Vec<_> = (0..random.usize(1..150)).map(lost).collect();
        let purge = std::thread::scope(|scope| {
            master.store.flush().unwrap();
            let before = master.store.status().written;
            let purge = (epoch % 3 == 0).then(|| scope.spawn(|| master.store.purge_topic("t")));
            wait_until("the purge is in the log", || {
                purge.is_none() || master.store.status().written > before
            });
            assert_eq!(get(master).unwrap(), kept.len());
            master.store.stand_by();
            purge.map(|purge| purge.join().unwrap())
        });
        assert!(!matches!(purge, Some(Ok(()))));
        assert!(
            puts.into_iter()
                .all(|put| pollster::block_on(put).unwrap().status == PutStatus::Accepted)
        );
        assert!(
            master
                .store
                .lead_with_epochs(ANY_PORT, &Term::new(epoch - 1, old_id, []))
                .is_err()
        );
        if random.bool() {
            nodes[0] = master.crashed();
            assert!(matches!(get(&nodes[0]), Err(Error::CatchingUp)));
        }
        nodes.swap(0, 1);
    }
    nodes.into_iter().for_each(Node::close_and_verify);
}

#[test]
fn a_clean_stop_hands_the_whole_log_over_even_without_acks() {
    let (master, replica) = (Node::unacked(), Node::unacked());
    replica.store.follow(&master.lead()).unwrap();
    master.await_in_sync(1);
    put_numbered(&master.store, 0..300);
    master.store.close().unwrap();
    assert_eq!(bodies(&replica.store, "t", 0), numbered(0..300));
}

#[test]
fn a_replica_keeps_what_its_master_has_lost_within_an_epoch() {
    let (master, replica) = (Node::new(), Node::new());
    let lead = |node: &Node| {
        node.store
            .lead_with_epochs(ANY_PORT, &Term::new(1, 1, []))
            .unwrap()
            .to_string()
    };
    let mut after_power_cut = None;
    for round in 0..2 {
        replica.store.follow_with_epochs(&lead(&master), 2).unwrap();
        master.await_in_sync(1);
        put_numbered(&master.store, 10 * round..10 * round + 10);
        replica.await_copy_of(&master);
        after_power_cut.get_or_insert_with(|| master.crashed());
    }
    replica
        .store
        .follow_with_epochs(&lead(after_power_cut.as_ref().unwrap()), 2)
        .unwrap();
    replica.await_trouble("it has lost its log");
    assert_eq!(bodies(&replica.store, "t", 0), numbered(0..20));
}

#[test]
fn a_replica_that_starts_from_a_backup_learns_the_earlier_epochs() {
    let (master, early) = (Node::unacked(), Node::unacked());
    let lead = |node: &Node, epoch| {
        node.store
            .lead_with_epochs(ANY_PORT, &Term::new(epoch, epoch.into(), []))
            .unwrap()
            .to_string()
    };
    early.store.follow_with_epochs(&lead(&master, 1), 9).unwrap();
    put_numbered(&master.store, 0..10);
    early.await_copy_of(&master);
    early.store.stand_by();
    let (address, dir) = (lead(&master, 2), scratch());
    put_numbered(&master.store, 10..20);
    mqstore::backup(master.dir.path(), dir.path(), &master.config, |_| ()).unwrap();
    let seeded = Node {
        store: Store::open(dir.path(), master.config.clone()).unwrap(),
        dir,
        config: master.config.clone(),
    };
    seeded.store.follow_with_epochs(&address, 3).unwrap();
    seeded.await_copy_of(&master);
    early.store.follow_with_epochs(&lead(&seeded, 3), 9).unwrap();
    early.await_copy_of(&seeded);
}

#[test]
fn a_replica_that_runs_out_of_descriptors_in_a_rewind_reopens_once_it_has_some() {
    let seam = seams::Steered::new();
    let old = Node::with(tiny().seam(seam.clone()), Replication::default().acks(Acks::Master));
    let new = Node::unacked();
    let lead = |node: &Node, epoch| {
        let term = Term::new(epoch, epoch.into(), []);
        node.store.lead_with_epochs(ANY_PORT, &term).unwrap().to_string()
    };
    new.store.follow_with_epochs(&lead(&old, 1), 2).unwrap();
    put_numbered(&old.store, 0..10);
    new.await_copy_of(&old);
    let address = lead(&new, 2);
    put_numbered(&old.store, 10..20);
    put_numbered(&new.store, 20..30);

    seam.fail(usize::MAX, libc::EMFILE, |call| call.path.ends_with("lock"));
    old.store.follow_with_epochs(&address, 1).unwrap();
    old.await_trouble("out of file descriptors");
    assert!(matches!(old.store.status().trouble, Some(Error::OutOfResources { .. })));
    seam.release();
    old.await_copy_of(&new);
    assert_eq!(bodies(&old.store, "t", 0), [numbered(0..10), numbered(20..30)].concat());
    old.close_and_verify();
}

#[test]
fn records_that_a_reader_holds_keep_their_bytes_when_they_are_cut() {
    let (old, new) = (Node::unacked(), Node::unacked());
    let lead = |node: &Node, epoch| {
        node.store
            .lead_with_epochs(ANY_PORT, &Term::new(epoch, epoch.into(), []))
            .unwrap()
            .to_string()
    };
    new.store.follow_with_epochs(&lead(&old, 1), 2).unwrap();
    put_numbered(&old.store, 0..10);
    new.await_copy_of(&old);
    let address = lead(&new, 2);
    put_numbered(&old.store, 10..20);
    put_numbered(&new.store, 20..30);
    let held = old.store.get("t", 0, 0, &GetOptions::default()).unwrap();
    old.store.follow_with_epochs(&address, 1).unwrap();
    old.await_copy_of(&new);
    assert_eq!(
        held.iter()
            .map(|record| String::from_utf8_lossy(record.body()))
            .collect::<Vec<_>>(),
        numbered(0..20)
    );
    assert_eq!(bodies(&old.store, "t", 0), [numbered(0..10), numbered(20..30)].concat());

    // As after a crash in the middle of that.
    let unfinished = log_place(old.dir.path(), 0).0.with_extension("tmp");
    old.store.close().unwrap();
    std::fs::write(&unfinished, "half").unwrap();
    assert!(
        Store::open(old.dir.path(), old.config.clone())
            .unwrap()
            .recovery()
            .notes
            .is_empty()
            && !unfinished.exists()
    );
    old.close_and_verify();
}

#[test]
fn a_panic_in_a_replication_thread_fails_its_store() {
    struct PanicIn(&'static str);
    impl Seam for PanicIn {
        fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> std::io::Result<()>) -> std::io::Result<()> {
            assert_ne!(std::thread::current().name(), Some(self.0), "on purpose");
            run()
        }
    }
    let doomed = |thread| {
        Node::with(
            tiny().seam(Arc::new(PanicIn(thread))),
            Replication::default().acks(Acks::Master),
        )
    };
    let (master, replica) = (Node::unacked(), doomed("ha-replica"));
    replica.store.follow(&master.lead()).unwrap();
    replica.await_trouble("the ha-replica thread stopped: it panicked");

    // Once it is reopened, the sender is the first to open the oldest file.
    let master = doomed("ha-send");
    master.lead();
    put_numbered(&master.store, 0..300);
    let master = master.crashed();
    let _replica = peer(&master.lead(), 0);
    wait_until("the master has failed", || {
        matches!(master.store.put(&Message::new("t", "m")), Err(Error::Failed { .. }))
    });
}

#[test]
fn a_replica_that_fills_up_within_one_burst_can_read_all_that_it_has() {
    let (master_dir, replica_dir) = (scratch(), scratch());
    let without_waiting = Replication::default().acks(Acks::Master);
    let master = Store::open(master_dir.path(), tiny().replication(without_waiting)).unwrap();
    let address = master.lead(([127, 0, 0, 1], 0).into()).unwrap();
    let limited = tiny().max_log_size(4 * LOG_FILE);
    let replica = Store::open(replica_dir.path(), limited.replication(Replication::default())).unwrap();
    put_numbered(&master, 0..1);
    replica.follow(&address.to_string()).unwrap();
    wait_until("the replica has begun", || replica.status().dispatched > 0);
    replica.stand_by();

    put_numbered(&master, 1..300);
    replica.follow(&address.to_string()).unwrap();
    // Retention deletes only what has been dispatched.
    wait_until("the full replica has dispatched its whole log", || {
        let is_full = matches!(
            replica.role(),
            Role::Replica {
                is_out_of_room: true,
                ..
            }
        );
        is_full && replica.status().dispatched == replica.status().written
    });
}
