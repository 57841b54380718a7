//! Stores that earlier releases wrote must open whole.

use mqstore::{Config, QueryOptions, Shutdown, Store};

use crate::support::*;

/// It holds `m0` to `m199` in topic `t`, with the keys `k0` to `k199`, and its writer was killed.
#[test]
fn a_store_from_before_retention_opens_whole() {
    let dir = released("before-retention");
    let (dir, config) = (dir.path().join("store"), on_demand(Config::default()));
    let store = Store::open(&dir, config.clone()).unwrap();
    let report = store.recovery();
    assert!(report.shutdown == Shutdown::Crashed && !(report.adopted || report.queues_rebuilt || report.index_rebuilt));
    assert_eq!(bodies(&store, "t", 0), numbered(0..200));
    assert!((0..200).all(|n| {
        store
            .query("t", &format!("k{n}"), &QueryOptions::default())
            .unwrap()
            .len()
            == 1
    }));
    store.close().unwrap();
    assert_verifies(&dir, &config);
}
