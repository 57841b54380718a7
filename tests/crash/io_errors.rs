//! Errors injected at each kind of call, a simulated full disk, and steps of the clock.

use std::fs::File;
use std::mem::discriminant;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use mqstore::seam::{Call, Op};
use mqstore::{Error, Message, PutStatus, QueryOptions, Store, TimeBound};

use crate::checker::{Fault, Ledger, read_all};
use crate::power_cuts::Session;
use crate::simulator::Simulator;
use crate::support::seams::{Steered, is_log_write};
use crate::support::*;
use crate::with_seeds;
use crate::workload::{hurried, with_write_path};

const KINDS: [Op; 17] = [
    Op::Open,
    Op::Create,
    Op::CreateDir,
    Op::Stat,
    Op::List,
    Op::Remove,
    Op::Link,
    Op::Lock,
    Op::Map,
    Op::Read,
    Op::Write(0..0),
    Op::Zero(0..0),
    Op::SetLen,
    Op::Reserve,
    Op::Sync(0..0),
    Op::SyncDir,
    Op::SyncFilesystem,
];

/// One life with the fault somewhere in it: in recovery, in the puts or in the close. Returns how
/// many calls of that kind it made, if the fault came too late to happen.
fn life_with_fault(seed: u64, kind: &Op, errno: i32, nth: usize) -> Option<usize> {
    let (dir, config) = (scratch(), with_write_path(hurried(Duration::from_millis(1)), seed));
    let simulator = Simulator::new(dir.path(), seed, Ledger::default());
    let first = Session::open(&simulator, dir.path(), &config).unwrap();
    first.produce(30, || ());
    first.kill();
    if *kind == Op::SyncFilesystem {
        std::fs::write(dir.path().join("store/lock"), "lock").unwrap();
    }

    let (kind, seen) = (discriminant(kind), Arc::new(AtomicUsize::new(0)));
    let counter = seen.clone();
    simulator.state().failure = Some(Box::new(move |call| {
        (discriminant(&call.op) == kind && counter.fetch_add(1, SeqCst) == nth).then_some(errno)
    }));
    if let Ok(session) = Session::open(&simulator, dir.path(), &config) {
        let failure = simulator.state().failure.take();
        let session = session.settled();
        simulator.state().failure = failure;
        session.produce(60, || ());
        drop(session.close());
    }
    let happened = simulator.state().failures > 0;
    simulator.state().failure = None;

    // If the fault hit the unlocking, a child that another test has forked keeps the lock until it execs.
    wait_until("the store is unlocked", || {
        let opened = Store::open_read_only(dir.path().join("store"), config.clone());
        !opened.is_ok_and(|store| store.recovery().shutdown == mqstore::Shutdown::Running)
    });

    // Writing goes on after the fault, and what is acknowledged then must survive as well.
    let session = Session::open(&simulator, dir.path(), &config).unwrap().settled();
    assert_eq!(session.produce(20, || ()), 0);
    session.store.flush().unwrap();
    simulator.ledger.lock().unwrap().promise_everything();
    session.kill();
    let mut image = simulator.cut();
    image
        .ledger
        .check(&image.dir.path().join("store"), &config, Fault::PowerCut);
    (!happened).then(|| seen.load(SeqCst))
}

#[test]
fn an_error_at_any_kind_of_call_loses_nothing() {
    with_seeds(8, |seed| {
        let mut random = Rng::with_seed(seed);
        for kind in &KINDS {
            let errno = if seed / 4 % 2 == 0 { libc::EIO } else { libc::ENOSPC };
            let mut nth = random.usize(..400);
            while let Some(calls) = life_with_fault(seed, kind, errno, nth) {
                assert!(calls > 0, "no call of the kind {kind:?} was made");
                nth = random.usize(..calls);
            }
        }
        1
    });
}

/// Whatever needs new blocks. Log and checkpoint files have theirs.
fn needs_room(call: &Call<'_>) -> bool {
    let is_reserved = crate::support::seams::is_log(call) || call.path.to_string_lossy().ends_with("checkpoint");
    match call.op {
        Op::Create | Op::CreateDir | Op::Link => !call.path.exists(),
        Op::Reserve => call.path.metadata().is_ok_and(|metadata| metadata.len() == 0),
        // An open must be able to roll back the slots of a publish that was interrupted.
        Op::Write(ref range) if call.path.parent().unwrap().ends_with("index") => has_hole(call.file.unwrap(), range),
        Op::Write(_) => !is_reserved,
        _ => false,
    }
}

fn has_hole(file: &File, range: &Range<u64>) -> bool {
    // SAFETY: the descriptor is open.
    unsafe { libc::lseek(file.as_raw_fd(), range.start as i64, libc::SEEK_HOLE) < range.end as i64 }
}

#[test]
fn a_full_disk_fails_puts_until_there_is_room_even_across_a_crash() {
    with_seeds(12, |seed| {
        let (mut dir, config) = (scratch(), with_write_path(hurried(Duration::from_millis(1)), seed));
        let mut simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let fill = |simulator: &Simulator| {
            simulator.state().failure = Some(Box::new(|call| needs_room(call).then_some(libc::ENOSPC)))
        };
        let mut session = Session::open(&simulator, dir.path(), &config).unwrap();
        session.produce(50, || ());
        fill(&simulator);
        assert!(session.produce(150, || ()) > 0);
        let too_large_for_the_rest = Message::new("t", &[0; 8000]);
        assert!(matches!(
            session.store.put(&too_large_for_the_rest),
            Err(Error::DiskFull { .. })
        ));
        assert!(read_all(&session.store) == simulator.ledger.lock().unwrap().placed);

        if seed % 3 > 0 {
            let mut image = simulator.cut();
            session.kill();
            if seed % 3 == 2 {
                image.ledger.settle(
                    &Store::open_read_only(image.dir.path().join("store"), config.clone()).unwrap(),
                    Fault::PowerCut,
                );
                dir = image.dir;
                simulator = Simulator::new(dir.path(), seed, image.ledger);
                fill(&simulator);
            }
            session = Session::open(&simulator, dir.path(), &config).unwrap().settled();
        }
        simulator.state().failure = None;
        wait_until("the store has noticed the room", || {
            session.store.status().trouble.is_none()
        });
        // The allocator may yet publish a failure that it met before.
        wait_until("no put fails", || session.produce(100, || ()) == 0);
        session.store.flush().unwrap();
        simulator.ledger.lock().unwrap().promise_everything();
        let mut image = simulator.cut();
        image
            .ledger
            .check(&image.dir.path().join("store"), &config, Fault::PowerCut);
        session.close().unwrap();
        1
    });
}

#[test]
fn puts_are_refused_at_once_while_a_prepared_log_file_cannot_be_written() {
    // Sync mode, pool mode, and async mode without a mapping.
    for write_path in [0, 2, 3] {
        let dir = scratch();
        let seam = Steered::new();
        let config = with_write_path(hurried(Duration::from_millis(1)), write_path).sync_flush_timeout(NEVER);
        let store = Store::open(dir.path(), config.clone().seam(seam.clone())).unwrap();
        put_numbered(&store, 0..3);
        store.flush().unwrap();

        seam.fail(usize::MAX, libc::ENOSPC, is_log_write);
        // The put that finds the disk full has its offset already, and stays in the pool.
        let receipt = put_numbered(&store, 3..4)[0];
        assert!(write_path == 2 || receipt.status == PutStatus::Accepted);
        wait_until("the status shows the full disk", || {
            matches!(store.status().trouble, Some(Error::DiskFull { .. }))
        });
        let message = Message::new("t", "refused");
        assert!(matches!(store.put(&message), Err(Error::DiskFull { .. })));
        let refusal = pollster::block_on(store.put_async(&message));
        assert!(matches!(refusal, Err(Error::DiskFull { .. })));

        seam.release();
        wait_until("the store has noticed the room", || store.status().trouble.is_none());
        put_numbered(&store, 4..6);
        assert_eq!(bodies(&store, "t", 0), numbered(0..6));
        store.close().unwrap();
        assert_verifies(dir.path(), &config);
    }
}

#[test]
fn steps_of_the_clock_both_ways_lose_no_message_and_no_key() {
    const NOON: i64 = 1_700_000_000_000;
    const YEAR: i64 = 365 * 24 * 3600 * 1000;
    let (dir, clock) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), untimed(tiny()).seam(clock.clone())).unwrap();
    let mut stamps = Vec::new();
    for (round, time) in [
        NOON,
        NOON - 3000,
        NOON + 1000,
        NOON + 50 * YEAR,
        NOON + 2000,
        NOON - YEAR,
    ]
    .into_iter()
    .enumerate()
    {
        clock.set_time(time);
        stamps.push(put_numbered(&store, 30 * round..30 * round + 30)[0].store_timestamp);
        match round {
            2 => assert_eq!(store.offset_by_time("t", 0, NOON + 1, TimeBound::Lower).unwrap(), 60),
            3 => store.checkpoint().unwrap(),
            _ => {}
        }
    }
    // A small step back is held, and a large one is accepted, so that one jump forward does not pin time.
    assert_eq!(
        stamps,
        [NOON, NOON, NOON + 1000, NOON + 50 * YEAR, NOON + 2000, NOON - YEAR]
    );

    let crashed = copy_of(dir.path());
    let store = Store::open(crashed.path(), tiny()).unwrap();
    assert_eq!(
        (store.recovery().replayed_records, bodies(&store, "t", 0)),
        (60, numbered(0..180))
    );
    for n in 0..180 {
        let at_its_time = QueryOptions::default().begin(stamps[n / 30]).end(stamps[n / 30]);
        assert_eq!(
            store.query("t", &format!("k{n}"), &at_its_time).unwrap().len(),
            1,
            "k{n}"
        );
    }
    store.close().unwrap();
    assert_verifies(crashed.path(), &tiny());
}
