//! A put allocates nothing in the steady state. This has a process of its own, for its allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mqstore::{Config, Message, Store};

mod support;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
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
