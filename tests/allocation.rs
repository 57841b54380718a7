//! A put allocates nothing in the steady state, and a wait leaves nothing behind. This has a process of its own, for its allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use mqstore::{Config, GetOptions, Message, StartAt, Store};

mod support;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// The bytes that this thread has allocated, less those that it has freed.
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_put_allocates_nothing() {
    for mode in support::MODES {
        let dir = support::scratch();
        let store = Store::open(dir.path(), Config::default().log_file_size(64 << 20).flush_mode(mode)).unwrap();
        let allocations_of = |puts: u32| {
            let before = ALLOCATIONS.get();
            for n in 0..puts {
                let message = Message::new("orders", &[7; 128])
                    .queue(n % 4)
                    .tag("eu")
                    .key("a")
                    .key("b")
                    .property("UNIQ_KEY", "u");
                store.put(&message).unwrap();
            }
            ALLOCATIONS.get() - before
        };
        assert!(
            allocations_of(1000) > 0,
            "the first put to a queue does allocate, and must be counted"
        );
        // A thread's first wait for a lock may allocate too, once.
        assert!((0..2).any(|_| allocations_of(20_000) == 0), "{mode:?}");
    }
}

#[test]
fn waiting_for_names_that_never_come_leaves_no_memory_behind() {
    let dir = support::scratch();
    let store = Store::open(dir.path(), support::tiny()).unwrap();
    store.put(&Message::new("idle", "m")).unwrap();
    let for_ever = GetOptions::default().wait(Duration::MAX);
    let live_bytes_after = |numbers: std::ops::Range<u32>| {
        for n in numbers {
            let topic = format!("never-{n}");
            assert!(support::is_pending(store.get_async(&topic, 0, 0, &for_ever)));
            assert!(support::is_pending(store.get_async("idle", n + 1, 0, &for_ever)));
            for topic in [&topic, "idle"] {
                let mut reader = store.read_topic(topic, "g", StartAt::Latest).unwrap();
                assert!(support::is_pending(reader.next_batch_async(&for_ever)));
            }
        }
        LIVE_BYTES.get()
    };
    store.checkpoint().unwrap();
    let settled = live_bytes_after(0..10);
    let growth = live_bytes_after(10..5000) - settled;
    assert!(growth < 4096, "{growth} bytes");
}
