//! Real power cuts and a real full disk, on filesystems in loop-mounted files. These need root.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Error, Message, Store, TopicOptions};

use crate::checker::{Fault, Ledger, read_all};
use crate::child::{self, Child};
use crate::support::seams::Steered;
use crate::support::*;
use crate::workload::{Event, hurried, with_write_path};
use crate::{from_env, with_seeds};

const FILESYSTEMS: [&str; 2] = ["ext4", "xfs"];

struct Volume {
    image: PathBuf,
    mounted: PathBuf,
    _dir: tempfile::TempDir,
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Volume {
    fn new(filesystem: &str) -> Self {
        let dir = scratch_on_disk();
        let volume = Self {
            image: dir.path().join("image"),
            mounted: dir.path().join("mounted"),
            _dir: dir,
        };
        // The least that XFS accepts.
        File::create(&volume.image).unwrap().set_len(300 << 20).unwrap();
        run(Command::new(format!("mkfs.{filesystem}")).arg("-q").arg(&volume.image));
        fs::create_dir(&volume.mounted).unwrap();
        volume.mount("loop");
        volume
    }

    fn mount(&self, options: &str) {
        run(Command::new("mount")
            .args(["-o", options])
            .arg(&self.image)
            .arg(&self.mounted));
    }

    /// Stops the filesystem without flushing its journal: all that is unsynced is gone.
    fn cut_power(&self) {
        const SHUTDOWN: u32 = 0x8004_587D;
        const NO_LOG_FLUSH: u32 = 2;
        let root = File::open(&self.mounted).unwrap();
        assert_eq!(
            // SAFETY: the descriptor is open, and the flag outlives the call.
            unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN as _, &NO_LOG_FLUSH) },
            0
        );
    }

    fn remount(&self, options: &str) {
        // A process that another test has just forked may still hold a descriptor.
        wait_until("it is unmounted", || {
            Command::new("umount")
                .arg(&self.mounted)
                .output()
                .unwrap()
                .status
                .success()
        });
        self.mount(options);
    }

    /// Takes all the room there is.
    fn fill(&self) -> PathBuf {
        let path = self.mounted.join("ballast");
        let mut ballast = File::options().create(true).append(true).open(&path).unwrap();
        for chunk in [1 << 20, 1 << 12, 1 << 9] {
            while ballast.write_all(&vec![1; chunk]).is_ok() {}
            ballast.sync_all().unwrap();
        }
        path
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.mounted).status());
    }
}

#[test]
#[ignore = "needs root, to mount filesystems"]
fn real_power_cuts_lose_nothing_that_was_promised() {
    child::take_over();
    let mut rounds_with_loss = [0; 2];
    let cuts = with_seeds(from_env("MQSTORE_REAL_CUTS", 40), |seed| {
        let (volume, mut random, mut ledger) = (
            Volume::new(FILESYSTEMS[seed as usize % 2]),
            Rng::with_seed(seed),
            Ledger::default(),
        );
        let dir = volume.mounted.join("store");
        for round in 0..10 {
            let mut child = Child::start(&dir, &mut ledger, round, u64::MAX, None);
            for _ in 0..random.usize(1..if round % 3 == 0 { 20_000 } else { 2000 }) {
                ledger.note(
                    child
                        .next_event()
                        .unwrap_or_else(|| panic!("the child ended in {}", child.last_seen_in)),
                );
            }
            volume.cut_power();
            child.kill();
            // What it was told while the power went may have come after the cut.
            std::iter::from_fn(|| child.next_event())
                .filter(|event| !matches!(event, Event::SurvivesPowerCut(_)))
                .for_each(|event| ledger.note(event));
            drop(child);
            volume.remount("loop");
            // Half of the time the next child is the one to recover.
            let lost = if random.bool() {
                ledger.check(&dir, &child::config(round), Fault::PowerCut).lost
            } else {
                ledger
                    .clone()
                    .check(copy_of(&dir).path(), &child::config(round), Fault::PowerCut);
                ledger.settle(
                    &Store::open_read_only(&dir, child::config(round)).unwrap(),
                    Fault::PowerCut,
                )
            };
            rounds_with_loss[seed as usize % 2] += usize::from(lost > 0);
        }
        10
    });
    println!("{cuts} real cuts; unpromised messages were lost in {rounds_with_loss:?} rounds on {FILESYSTEMS:?}");
    assert!(rounds_with_loss.iter().all(|&rounds| rounds > 0));
}

#[test]
#[ignore = "needs root, to mount filesystems"]
fn a_real_full_disk_gives_errors_and_puts_resume_when_there_is_room() {
    for (filesystem, write_path) in FILESYSTEMS
        .into_iter()
        .flat_map(|filesystem| (0..3).map(move |path| (filesystem, path)))
    {
        println!("{filesystem}, write path {write_path}");
        let (volume, mut ledger) = (Volume::new(filesystem), Ledger::default());
        let config = hurried(Duration::from_millis(5))
            .log_file_size(1 << 20)
            .queue_file_size(20_000)
            .index_slots(5000)
            .index_entries(20_000);
        let (dir, config) = (volume.mounted.join("store"), with_write_path(config, write_path));
        let produce = |store: &Store, ledger: &mut Ledger, count: usize| {
            let mut producer = ledger.new_producer();
            (0..count).try_for_each(|_| producer.put(store, |event| ledger.note(event)))
        };

        let store = Store::open(&dir, config.clone()).unwrap();
        produce(&store, &mut ledger, 1000).unwrap();
        let ballast = volume.fill();
        let refusal = produce(&store, &mut ledger, 100_000).unwrap_err();
        assert!(matches!(refusal, Error::DiskFull { .. }), "{refusal}");
        assert!(read_all(&store) == ledger.placed);
        assert!(matches!(store.close(), Ok(()) | Err(Error::DiskFull { .. })));

        volume.fill();
        let store = Store::open(&dir, config.clone()).unwrap();
        assert_eq!(ledger.settle(&store, Fault::Kill), 0);
        assert!(matches!(
            produce(&store, &mut ledger, 100_000),
            Err(Error::DiskFull { .. })
        ));

        fs::remove_file(ballast).unwrap();
        wait_until("the store has noticed the room", || store.status().trouble.is_none());
        produce(&store, &mut ledger, 4000).unwrap();
        store.flush().unwrap();
        ledger.promise_everything();
        volume.cut_power();
        drop(store);
        volume.remount("loop");
        assert_eq!(ledger.check(&dir, &config, Fault::PowerCut).lost, 0);

        volume.remount("loop,ro");
        assert!(read_all(&Store::open_read_only(&dir, config.clone()).unwrap()) == ledger.placed);
        assert!(
            Store::open(&dir, config)
                .unwrap_err()
                .to_string()
                .contains("Read-only file system")
        );
    }
}

#[test]
#[ignore = "needs root, to mount filesystems"]
fn a_store_whose_own_queues_and_index_have_taken_the_last_room_can_be_cleaned() {
    for filesystem in FILESYSTEMS {
        let (volume, clock) = (Volume::new(filesystem), Steered::at(NOON));
        let (dir, config) = (
            volume.mounted.join("store"),
            mqstore::Config::default().log_file_size(4 << 20),
        );
        let config = on_demand(config).delete_interval(Duration::ZERO).seam(clock.clone());
        let store = Store::open(&dir, config.clone()).unwrap();
        let put = |store: &Store, number: u64| store.put(&Message::new("t", "x").key(&number.to_string()));
        let stored = (0..).find(|&number| put(&store, number).is_err()).unwrap();
        assert!(matches!(store.close(), Err(Error::DiskFull { .. })));

        clock.set_time(NOON + 72 * HOUR_MS);
        let store = Store::open(&dir, config.clone()).unwrap();
        let cleaning = store.clean().unwrap();
        assert!(
            cleaning.log_start + (4 << 20) >= store.status().written,
            "{filesystem}: {:?}",
            cleaning.held_back
        );
        wait_until("puts resume", || put(&store, stored).is_ok());
        store.flush().unwrap();
        volume.cut_power();
        drop(store);
        volume.remount("loop");
        let store = Store::open(&dir, config.clone()).unwrap();
        assert_eq!(
            store
                .query("t", &stored.to_string(), &Default::default())
                .unwrap()
                .len(),
            1
        );
        store.close().unwrap();
        assert_verifies(&dir, &config);
    }
}

#[test]
#[ignore = "needs root, to mount filesystems"]
fn a_store_that_has_filled_its_disk_frees_it_by_itself_and_keeps_its_compacted_topic() {
    for filesystem in FILESYSTEMS {
        let (volume, clock) = (Volume::new(filesystem), Steered::at(NOON));
        let config = tiny()
            .log_file_size(8 << 20)
            .queue_file_size(20_000)
            .index_slots(5000)
            .index_entries(20_000);
        let config = config
            .clean_interval(Duration::from_millis(10))
            .delete_interval(Duration::ZERO)
            .seam(clock.clone());
        let store = Store::open(volume.mounted.join("store"), config.clone()).unwrap();
        store
            .set_topic("table", &TopicOptions::default().compact(true))
            .unwrap();
        store.put(&Message::new("table", "for ever").key("first")).unwrap();
        let put = |number: u32| store.put(&Message::new("table", &[7; 10_000]).key(&(number % 100).to_string()));
        let refusal = (0..).find_map(|number| put(number).err()).unwrap();
        assert!(
            matches!(refusal, Error::DiskFull { .. }) && store.status().log_start == 0,
            "{refusal}"
        );

        clock.set_time(NOON + 72 * HOUR_MS);
        let filled_to = store.status().written;
        wait_until("all of it has expired", || {
            store.status().log_start + (8 << 20) >= filled_to
        });
        wait_until("puts resume", || put(0).is_ok());
        assert_eq!(store.compact().unwrap().kept_messages, 101);
        store.close().unwrap();
        assert_verifies(&volume.mounted.join("store"), &config);
    }
}
