//! The embedder's dispatch hooks.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mqstore::{
    DispatchHook, Error, Hold, HookStart, Message, Record, Replication, Role, Store, Term, Transaction, Write,
};

use crate::support::seams::Steered;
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

#[test]
fn a_named_hook_has_a_position_of_its_own() {
    let dir = scratch();
    let [first, history, news] = [(); 3].map(|()| Collector::default());
    let config = tiny().named_hook("first", HookStart::Beginning, first.clone());
    put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..100);

    let config = config
        .named_hook("history", HookStart::Beginning, history.clone())
        .named_hook("news", HookStart::End, news.clone());
    let store = Store::open(dir.path(), config.clone()).unwrap();
    put_numbered(&store, 100..110);
    assert!(store.await_hook("history", PATIENCE).unwrap());
    assert_eq!(history.seen(), numbered(0..110));
    assert!(matches!(store.forget_hook("first"), Err(Error::InvalidRequest { .. })));
    store.close().unwrap();

    let store = Store::open(dir.path(), tiny()).unwrap();
    let end = store.status().written;
    put_numbered(&store, 110..120);
    assert!(store.forget_hook("first").unwrap());
    let hooks = store.hooks().unwrap();
    let listed: Vec<_> = hooks
        .iter()
        .map(|hook| (&*hook.name, hook.log_offset, hook.is_running))
        .collect();
    assert_eq!(listed, [("history", end, false), ("news", end, false)]);
    assert!(matches!(
        store.await_hook("news", PATIENCE),
        Err(Error::InvalidRequest { .. })
    ));
    store.close().unwrap();

    Store::open(dir.path(), config).unwrap().close().unwrap();
    assert_eq!(first.seen(), numbered((0..110).chain(0..120)));
    assert_eq!((history.seen(), news.seen()), (numbered(0..120), numbered(100..120)));
}

#[test]
fn a_hook_that_started_at_the_end_misses_nothing_after_a_kill() {
    let (dir, hook) = (scratch(), Collector::default());
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..5);
    let config = |hook| untimed(tiny()).named_hook("news", HookStart::End, hook);
    let store = Store::open(dir.path(), config(Collector::default())).unwrap();
    put_numbered(&store, 5..8);
    let killed = copy_of(dir.path());
    Store::open(killed.path(), config(hook.clone()))
        .unwrap()
        .close()
        .unwrap();
    assert_eq!(hook.seen(), numbered(5..8));
}

#[test]
fn bad_and_repeated_hook_names_fail_the_open() {
    for (names, words) in [
        (["a", "a"], "two hooks"),
        (["a", "b c"], "is not 1 to 127"),
        (["", "a"], "is not 1 to 127"),
    ] {
        let add = |config: mqstore::Config, name| config.named_hook(name, HookStart::End, Collector::default());
        let error = Store::open(scratch().path(), names.into_iter().fold(tiny(), add)).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

struct Calling<F>(F);

impl<F: Fn() + Send + Sync + 'static> DispatchHook for Calling<F> {
    fn dispatch(&self, _: &Record<'_>) -> io::Result<()> {
        self.0();
        Ok(())
    }
}

#[test]
fn a_slow_hook_holds_up_retention_but_no_other_hook() {
    let (dir, clock, gate) = (scratch(), Steered::at(NOON), Arc::new(AtomicBool::new(false)));
    let is_open = gate.clone();
    let slow = Calling(move || wait_until("the gate opens", || is_open.load(SeqCst)));
    let config = on_demand(tiny())
        .seam(clock.clone())
        .checkpoint_interval(Duration::from_millis(2))
        .named_hook("quick", HookStart::Beginning, Collector::default())
        .named_hook("slow", HookStart::Beginning, slow);
    let store = Store::open(dir.path(), config).unwrap();
    put_numbered(&store, 0..200);
    assert!(store.await_hook("quick", PATIENCE).unwrap());
    assert!(!store.await_hook("slow", Duration::from_millis(1)).unwrap());
    clock.set_time(NOON + 100 * HOUR_MS);
    wait_until("only the slow hook holds the log", || {
        let cleaning = store.clean().unwrap();
        assert_eq!(cleaning.log_start, 0);
        cleaning.held_back.unwrap().contains("the hook \"slow\"")
    });
    gate.store(true, SeqCst);
    assert!(store.await_hook("slow", PATIENCE).unwrap());
    wait_until("the files are gone", || store.clean().unwrap().log_start > 0);
}

#[test]
fn waiting_for_a_hook_that_fails_gives_its_name_and_its_error() {
    let (dir, hook) = (scratch(), Failing(|| Err(io::Error::other("out of ink"))));
    let store = Store::open(dir.path(), tiny().named_hook("printer", HookStart::End, hook)).unwrap();
    put_numbered(&store, 0..1);
    let error = store.await_hook("printer", PATIENCE).unwrap_err().to_string();
    assert!(error.contains("\"printer\" failed: out of ink"), "{error}");
}

#[derive(Clone, Debug, PartialEq)]
enum Event {
    Resumed(u64),
    Missed(Range<u64>),
    Saw(u64),
    Flushed,
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Event>>>);

impl Recorder {
    fn note(&self, event: Event) -> io::Result<()> {
        self.0.lock().unwrap().push(event);
        Ok(())
    }

    fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl DispatchHook for Recorder {
    fn resume(&self, log_offset: u64) -> io::Result<()> {
        self.note(Event::Resumed(log_offset))
    }

    fn missed(&self, log_range: Range<u64>) -> io::Result<()> {
        self.note(Event::Missed(log_range))
    }

    fn dispatch(&self, record: &Record<'_>) -> io::Result<()> {
        self.note(Event::Saw(record.log_offset()))
    }

    fn flush(&self) -> io::Result<()> {
        self.note(Event::Flushed)
    }
}

#[test]
fn a_hook_is_told_once_what_expired_while_it_was_away() {
    let (dir, named, unnamed) = (scratch(), Recorder::default(), Recorder::default());
    let with_hooks = tiny()
        .hook(unnamed.clone())
        .named_hook("named", HookStart::Beginning, named.clone());
    let store = Store::open(dir.path(), with_hooks.clone()).unwrap();
    put_numbered(&store, 0..5);
    let position = store.status().written;
    store.close().unwrap();

    let store = Store::open(dir.path(), on_demand(tiny()).retention_size(LOG_FILE)).unwrap();
    put_numbered(&store, 5..300);
    let start = store.clean().unwrap().log_start;
    store.close().unwrap();
    Store::open(dir.path(), tiny()).unwrap().close().unwrap();

    _ = (named.take(), unnamed.take());
    Store::open(dir.path(), with_hooks.clone()).unwrap().close().unwrap();
    let told = [Event::Resumed(start), Event::Missed(position..start), Event::Saw(start)];
    assert_eq!((&named.take()[..3], &unnamed.take()[..3]), (&told[..], &told[..]));

    let late = Recorder::default();
    let config = with_hooks.named_hook("late", HookStart::Beginning, late.clone());
    Store::open(dir.path(), config).unwrap().close().unwrap();
    assert_eq!((named.take().len(), unnamed.take().len()), (1, 1));
    assert_eq!(late.take()[..2], [Event::Resumed(start), Event::Saw(start)]);
}

#[test]
fn a_hook_is_not_offered_the_messages_of_a_deleted_topic() {
    let (dir, hook) = (scratch(), Collector::default());
    let store = Store::open(dir.path(), tiny()).unwrap();
    put_numbered(&store, 0..5);
    store.put(&Message::new("other", "stays")).unwrap();
    store.delete_topic("t").unwrap();
    put_numbered(&store, 5..6);
    store.close().unwrap();
    Store::open(dir.path(), tiny().hook(hook.clone()))
        .unwrap()
        .close()
        .unwrap();
    assert_eq!(hook.seen(), ["stays", "m5"]);
}

#[test]
fn a_hook_never_flushes_inside_an_atomic_write() {
    let (dir, recorder) = (scratch(), Recorder::default());
    // Each record takes longer than the flush interval, so a flush is due after every one.
    let slow = Calling(|| std::thread::sleep(Duration::from_millis(2)));
    let config = tiny().checkpoint_interval(Duration::from_millis(1));
    let store = Store::open(dir.path(), config.hook(recorder.clone()).hook(slow)).unwrap();
    for _ in 0..4 {
        let mut write = Write::new();
        for _ in 0..3 {
            write.put(Message::new("t", "m"));
        }
        store.write(&write).unwrap();
    }
    store.close().unwrap();
    let events = recorder.take();
    let runs = events[1..].split(|event| *event == Event::Flushed);
    let run_lens: Vec<_> = runs.map(<[Event]>::len).filter(|&len| len > 0).collect();
    assert_eq!(run_lens, [3; 4]);
}

#[test]
fn a_hook_can_ask_for_the_role_and_close_while_the_store_closes() {
    let (dir, slot) = (scratch(), Arc::new(Mutex::new(None::<Store>)));
    let (answers, own_slot) = (Arc::new(OnceLock::new()), slot.clone());
    let own_answers = answers.clone();
    let hook = Calling(move || {
        let store = own_slot.lock().unwrap().take().unwrap();
        wait_until("the close has begun", || {
            matches!(store.follow("127.0.0.1:0"), Err(Error::Closed))
        });
        own_answers.get_or_init(|| (matches!(store.role(), Role::None), store.close().is_ok()));
    });
    let store = Store::open(dir.path(), tiny().named_hook("closer", HookStart::End, hook)).unwrap();
    *slot.lock().unwrap() = Some(store.clone());
    put_numbered(&store, 0..1);
    let closer = std::thread::spawn(move || store.close());
    wait_until("the close has returned", || closer.is_finished());
    closer.join().unwrap().unwrap();
    assert_eq!(answers.get(), Some(&(true, true)));
}

#[test]
fn a_hook_can_close_the_store() {
    let (dir, slot) = (scratch(), Arc::new(Mutex::new(None::<Store>)));
    let own_slot = slot.clone();
    let hook = Calling(move || own_slot.lock().unwrap().take().unwrap().close().unwrap());
    let store = Store::open(dir.path(), tiny().hook(hook)).unwrap();
    *slot.lock().unwrap() = Some(store.clone());
    put_numbered(&store, 0..1);
    wait_until("the store is closed", || matches!(store.queues(), Err(Error::Closed)));
    store.close().unwrap();
    let hook = Collector::default();
    Store::open(dir.path(), tiny().hook(hook.clone()))
        .unwrap()
        .close()
        .unwrap();
    assert!(hook.seen().is_empty());
}

fn lead(store: &Store, term: &Term) -> String {
    store
        .lead_with_epochs(([127, 0, 0, 1], 0).into(), term)
        .unwrap()
        .to_string()
}

#[test]
fn a_hook_sees_no_record_that_the_replicas_have_yet_to_confirm() {
    let (dir, hook) = (scratch(), Collector::default());
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..5);
    let config = tiny().replication(Replication::default());
    let with_hook = config.clone().named_hook("h", HookStart::Beginning, hook.clone());
    Store::open(dir.path(), with_hook.clone()).unwrap().close().unwrap();
    assert!(hook.seen().is_empty());

    let master = Store::open(dir.path(), with_hook).unwrap();
    let replica_dir = scratch();
    let replica = Store::open(replica_dir.path(), config).unwrap();
    replica
        .follow_with_epochs(&lead(&master, &Term::new(1, 1, [2])), 2)
        .unwrap();
    wait_until("the hook has seen them", || hook.seen() == numbered(0..5));
}

#[test]
fn a_rewind_lowers_hooks_and_holds_and_keeps_a_keep_from_that_comes_during_it() {
    let (dirs, seam, recorder) = ([scratch(), scratch()], Steered::new(), Recorder::default());
    let config = on_demand(tiny()).replication(Replication::default().acks(mqstore::Acks::Master));
    let old_config = config.clone().seam(seam.clone()).retention_size(0);
    let old = Store::open(
        dirs[0].path(),
        old_config.named_hook("h", HookStart::Beginning, recorder.clone()),
    )
    .unwrap();
    let new = Store::open(dirs[1].path(), config).unwrap();
    new.follow_with_epochs(&lead(&old, &Term::new(1, 1, [])), 2).unwrap();
    put_numbered(&old, 0..200);
    wait_until("it has caught up", || new.status().written == old.status().written);
    let address = lead(&new, &Term::new(2, 2, []));
    let cut = put_numbered(&old, 200..210)[0].log_offset;
    old.set_hold("export", Hold::From(old.status().written)).unwrap();
    assert!(old.await_hook("h", PATIENCE).unwrap());

    seam.hold(|call| call.path.ends_with("saved"));
    old.follow_with_epochs(&address, 1).unwrap();
    wait_until("the rewind is under way", || seam.held() > 0);
    old.keep_from(Some(LOG_FILE));
    assert!(matches!(old.set_hold("late", Hold::From(0)), Err(Error::CatchingUp)));
    recorder.take();
    seam.release();

    wait_until("it follows", || {
        matches!(old.role(), Role::Replica { is_following: true, .. })
    });
    assert!(old.await_hook("h", PATIENCE).unwrap());
    wait_until("the hook has resumed", || !recorder.0.lock().unwrap().is_empty());
    let Event::Resumed(resumed_at) = recorder.take()[0] else {
        panic!("it has not resumed")
    };
    assert!(resumed_at <= cut && resumed_at > 2 * LOG_FILE, "{resumed_at} and {cut}");
    assert_eq!(old.holds().unwrap()[0].hold, Hold::From(resumed_at));
    assert_eq!(old.clean().unwrap().log_start, LOG_FILE);
}
