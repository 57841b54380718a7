//! The quick, seeded version of the targets in `fuzz/` that take what comes from clients, peers and settings files.
//!
//! No mutation of a valid input may make any thread panic, or allocate out of proportion to the input. This suite has
//! a process of its own, for its allocator. `MQSTORE_FUZZ_FACTOR` multiplies the number of inputs.

#[path = "../../src/bin/mqstore/conf_file.rs"]
#[allow(dead_code, reason = "the command uses the rest")]
mod conf_file;
#[path = "../../src/bin/mqstore/text.rs"]
#[allow(dead_code, unused_imports, reason = "the command uses the rest")]
mod text;

mod allocator;
mod mutation;
mod samples;
mod targets;

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use mqstore::broker::ReceiptHandle;
use mqstore::seam::{decode_ha_messages, decode_remoting_frame};

use targets::live_broker::LiveBroker;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const MAX_BYTES_PER_INPUT_BYTE: usize = 64;

/// The panics of all threads, since a store or a broker outlives a panic of one of its own.
static PANIC_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Memory and panics are counted for the whole process, so each test holds this guard.
fn run_alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print_panic = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANIC_COUNT.fetch_add(1, SeqCst);
            print_panic(info);
        }));
    });
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Campaign {
    samples: Vec<Vec<u8>>,
    input_count: u64,
    /// The bytes that the target may allocate for any input, however short.
    fixed_allowance: usize,
}

impl Campaign {
    /// `feed` returns whether the target has accepted the input.
    fn run(&self, mut feed: impl FnMut(&[u8]) -> bool) {
        let factor = std::env::var("MQSTORE_FUZZ_FACTOR").map_or(1, |factor| factor.parse().unwrap());
        let input_count = self.input_count * factor;
        let panics_before = PANIC_COUNT.load(SeqCst);
        let mut accepted_count = 0;
        for seed in 0..input_count {
            let input = mutation::mutate(&self.samples, seed);
            let growth = allocator::peak_growth(|| {
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| feed(&input)));
                accepted_count += u64::from(outcome.unwrap_or(false));
            });
            let shown = input.escape_ascii();
            assert!(
                PANIC_COUNT.load(SeqCst) == panics_before,
                "a panic at seed {seed}: {shown}"
            );
            let allowance = self.fixed_allowance + MAX_BYTES_PER_INPUT_BYTE * input.len();
            assert!(growth <= allowance, "{growth} bytes allocated at seed {seed}: {shown}");
        }
        assert!(
            (input_count / 20..input_count * 19 / 20).contains(&accepted_count),
            "{accepted_count} of {input_count} inputs were accepted"
        );
    }
}

#[test]
fn remoting_prefixes_and_headers() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::remoting_frames(),
        input_count: 20_000,
        fixed_allowance: 64 * KIB,
    };
    assert!(campaign.samples.iter().all(|frame| decode_remoting_frame(frame)));
    campaign.run(decode_remoting_frame);
}

#[test]
fn whole_requests_leave_a_broker_that_serves_and_restarts() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::remoting_requests(),
        input_count: 3000,
        fixed_allowance: 16 * MIB,
    };
    let mut broker = LiveBroker::start();
    campaign.run(|input| broker.feed(input));
    assert!(broker.request_count() >= 3000);
    broker.assert_restarts();
}

#[test]
fn receipt_handles() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::receipt_handles(),
        input_count: 10_000,
        fixed_allowance: 64 * KIB,
    };
    campaign.run(|input| {
        let Ok(handle) = String::from_utf8_lossy(input).parse::<ReceiptHandle>() else {
            return false;
        };
        assert_eq!(handle.to_string().parse::<ReceiptHandle>().unwrap(), handle);
        true
    });
}

#[test]
fn sql92_filters() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::sql92_filters(),
        input_count: 20_000,
        fixed_allowance: 128 * KIB,
    };
    assert!(campaign.samples.iter().all(|sample| targets::sql92::feed(sample)));
    campaign.run(targets::sql92::feed);
}

#[test]
fn ha_messages() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::ha_messages(),
        input_count: 20_000,
        fixed_allowance: 64 * KIB,
    };
    campaign.run(decode_ha_messages);
}

#[test]
fn ha_streams() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::ha_streams(),
        input_count: 200,
        fixed_allowance: 16 * MIB,
    };
    campaign.run(targets::ha_streams::feed);
}

#[test]
fn settings_files() {
    let _alone = run_alone();
    let campaign = Campaign {
        samples: samples::settings(),
        input_count: 5000,
        fixed_allowance: MIB,
    };
    campaign.run(targets::settings::feed);
}

#[test]
#[ignore = "it writes the samples to fuzz/corpus, for cargo-fuzz to start from"]
fn write_corpus() {
    let _alone = run_alone();
    let corpora = [
        ("remoting_frames", samples::remoting_frames()),
        ("remoting_requests", samples::remoting_requests()),
        ("sql92", samples::sql92_filters()),
        ("ha_messages", samples::ha_messages()),
        ("ha_streams", samples::ha_streams()),
        ("settings", [samples::settings(), samples::receipt_handles()].concat()),
    ];
    for (target, samples) in corpora {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus").join(target);
        std::fs::create_dir_all(&dir).unwrap();
        for (index, sample) in samples.iter().enumerate() {
            std::fs::write(dir.join(format!("sample-{index}")), sample).unwrap();
        }
    }
}
