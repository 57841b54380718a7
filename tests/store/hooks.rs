//! The embedder's dispatch hooks.

use std::io;
use std::sync::{Arc, Mutex};

use mqstore::{DispatchHook, Error, Message, Record, Store, Transaction};

use crate::support::*;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<String>>>);

impl Collector {
    fn seen(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl DispatchHook for Collector {
    fn dispatch(&self, record: &Record<'_>) -> io::Result<()> {
        self.0
            .lock()
            .unwrap()
            .push(String::from_utf8_lossy(record.body()).into_owned());
        Ok(())
    }
}

struct Failing(fn() -> io::Result<()>);

impl DispatchHook for Failing {
    fn dispatch(&self, _: &Record<'_>) -> io::Result<()> {
        self.0()
    }
}

#[test]
fn a_hook_sees_every_record_once_across_clean_stops() {
    let (dir, hook) = (scratch(), Collector::default());
    let store = Store::open(dir.path(), tiny().hook(hook.clone())).unwrap();
    put_numbered(&store, 0..200);
    store
        .put(&Message::new("t", "m200").transaction(Transaction::Rollback))
        .unwrap();
    store.close().unwrap();
    assert_eq!(hook.seen(), numbered(0..201));

    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 201..210);
    Store::open(dir.path(), tiny().hook(hook.clone()))
        .unwrap()
        .close()
        .unwrap();
    assert_eq!(hook.seen(), numbered(0..210));
}

#[test]
fn after_a_crash_a_hook_sees_again_what_it_had_not_flushed() {
    let (dir, hook) = (scratch(), Collector::default());
    put_numbered(
        &Store::open(dir.path(), tiny().hook(Collector::default())).unwrap(),
        0..5,
    );
    let store = Store::open(dir.path(), untimed(tiny()).hook(hook.clone())).unwrap();
    put_numbered(&store, 5..8);
    wait_until("the hook has seen them", || hook.seen().len() == 3);
    store.checkpoint().unwrap();

    let (crashed, again) = (copy_of(dir.path()), Collector::default());
    Store::open(crashed.path(), tiny().hook(again.clone()))
        .unwrap()
        .close()
        .unwrap();
    assert_eq!(again.seen(), numbered(5..8));
}

#[test]
fn a_hook_that_fails_or_panics_ends_writing_but_not_reading() {
    for failure in [
        Failing(|| Err(io::Error::other("out of ink"))),
        Failing(|| panic!("out of ink")),
    ] {
        let dir = scratch();
        let store = Store::open(dir.path(), tiny().hook(failure)).unwrap();
        put_numbered(&store, 0..1);
        wait_until("the store has noticed", || store.status().trouble.is_some());
        let error = store.put(&Message::new("t", "x")).unwrap_err();
        assert!(
            matches!(error, Error::Failed { .. }) && error.to_string().contains("out of ink"),
            "{error}"
        );
        assert_eq!(bodies(&store, "t", 0), ["m0"]);
        assert!(store.close().is_err());

        let hook = Collector::default();
        Store::open(dir.path(), tiny().hook(hook.clone()))
            .unwrap()
            .close()
            .unwrap();
        assert_eq!(hook.seen(), ["m0"]);
    }
}

/// Copies each message of `t` to another topic, slowly enough to be behind at the close.
#[derive(Clone, Default)]
struct Copier {
    store: Arc<Mutex<Option<Store>>>,
    resumed_at: Arc<Mutex<Vec<u64>>>,
}

impl DispatchHook for Copier {
    fn resume(&self, log_offset: u64) -> io::Result<()> {
        self.resumed_at.lock().unwrap().push(log_offset);
        Ok(())
    }

    fn dispatch(&self, record: &Record<'_>) -> io::Result<()> {
        if record.topic() == "t" {
            let store = self.store.lock().unwrap().clone().unwrap();
            store
                .put(&Message::new("copy", record.body()))
                .and_then(|_| store.checkpoint())
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}

#[test]
fn a_hook_can_put_until_it_has_finished_and_is_told_where_it_resumes() {
    let (dir, hook) = (scratch(), Copier::default());
    let store = Store::open(dir.path(), tiny().hook(hook.clone())).unwrap();
    *hook.store.lock().unwrap() = Some(store.clone());
    let last = put_numbered(&store, 0..100)[99];
    store.close().unwrap();
    hook.store.lock().unwrap().take();

    let store = Store::open(dir.path(), tiny().hook(hook.clone())).unwrap();
    assert_eq!(bodies(&store, "copy", 0), numbered(0..100));
    store.close().unwrap();
    let resumed_at = hook.resumed_at.lock().unwrap();
    assert!(resumed_at[0] == 0 && resumed_at[1] > last.log_offset, "{resumed_at:?}");
}
