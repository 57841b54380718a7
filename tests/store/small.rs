//! The store as an embedder's tests use it: small, opened twice by mistake, and in a directory that is removed first.

use std::time::Duration;

use mqstore::{Config, Error, FlushMode, GetOptions, Message, Store};

use crate::support::seams::{Steered, is_log_write};
use crate::support::*;

#[test]
fn a_small_store_takes_under_two_mebibytes() {
    for mode in MODES {
        let dir = scratch();
        let store = Store::open(dir.path(), Config::small().flush_mode(mode)).unwrap();
        put_numbered(&store, 0..2000);
        store.checkpoint().unwrap();
        let len: usize = contents(dir.path()).values().map(Vec::len).sum();
        assert!(len < 2 << 20, "{len}");
        assert_eq!(bodies(&store, "t", 0), numbered(0..2000));
    }
}

#[test]
fn a_small_store_starts_the_threads_that_its_futures_need() {
    let (dir, seam) = (scratch(), Steered::new());
    let config = Config::small().flush_mode(FlushMode::Pool).pool_size(8192);
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    let waiting = GetOptions::default().wait(Duration::from_millis(20));
    assert!(
        pollster::block_on(store.get_async("t", 0, 0, &waiting))
            .unwrap()
            .is_empty()
    );

    // The pool cannot be committed, so most of these puts are deferred.
    seam.hold(is_log_write);
    let puts: Vec<_> = (0..50)
        .map(|_| store.put_async(&Message::new("t", &[0; 1000])))
        .collect();
    seam.release();
    for (queue_offset, put) in (0..).zip(puts) {
        assert_eq!(pollster::block_on(put).unwrap().queue_offset, queue_offset);
    }
    store.close().unwrap();
}

#[test]
fn a_close_does_not_create_a_removed_directory_again() {
    let outer = scratch();
    let parent = outer.path().join("parent");
    let store = Store::open(parent.join("store"), untimed(Config::small())).unwrap();
    put_numbered(&store, 0..5);
    store.commit_offset("billing", "t", 0, 5).unwrap();
    wait_until("the directory is gone", || std::fs::remove_dir_all(&parent).is_ok());
    assert!(store.close().is_err());
    assert!(!parent.exists());
}

#[test]
fn a_second_open_in_one_process_says_so() {
    let (dir, other) = (scratch(), scratch());
    let store = Store::open(dir.path(), Config::small()).unwrap();
    let alias = other.path().join("alias");
    std::os::unix::fs::symlink(dir.path(), &alias).unwrap();
    let error = Store::open(&alias, Config::small()).unwrap_err();
    assert!(matches!(
        error,
        Error::Locked {
            is_in_this_process: true,
            ..
        }
    ));
    assert!(error.to_string().contains("an earlier open in this process"), "{error}");
    store.close().unwrap();

    // A lock that no store of this process has taken counts as another process's.
    let log_dir = std::fs::File::open(dir.path().join("commitlog")).unwrap();
    log_dir.lock().unwrap();
    let error = Store::open(&alias, Config::small()).unwrap_err();
    assert!(error.to_string().contains("another process"), "{error}");
}
