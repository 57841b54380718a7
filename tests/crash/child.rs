//! A real process that writes a store and says what it was promised, until it is killed.
//!
//! It is this test binary, run again with a job in its environment.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{self, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use mqstore::seam::{Call, Seam};
use mqstore::{Config, Store};
use serde_json::{Value, json};

use crate::bank::Work;
use crate::checker::Ledger;
use crate::lifecycle;
use crate::workload::{Event, Id, Place, Producer, hurried, with_write_path};

const JOB: &str = "MQSTORE_CRASH_JOB";
const PRODUCERS: u32 = 3;

pub fn config(write_path: u64) -> Config {
    let config = hurried(Duration::from_millis(2))
        .log_file_size(32768)
        .queue_file_size(2000)
        .index_slots(101)
        .index_entries(1500);
    with_write_path(config, write_path)
}

/// When the child kills itself: just after the nth call that changes a file in one of its phases.
pub struct SelfKill {
    pub phase: &'static str,
    pub nth: i64,
}

pub struct Child {
    process: process::Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// The last phase that it entered, or the thread in which it killed itself.
    pub last_seen_in: String,
}

impl Child {
    /// Each of its producers makes `puts` puts, and then it closes the store.
    pub fn start(dir: &Path, ledger: &mut Ledger, write_path: u64, puts: u64, self_kill: Option<SelfKill>) -> Self {
        let (phase, nth) = self_kill.map_or(("never", 0), |kill| (kill.phase, kill.nth));
        let job = json!({"dir": dir, "path": write_path, "producers": ledger.new_producers(PRODUCERS).start, "puts": puts, "phase": phase, "nth": nth});
        Self::with_job(&job)
    }

    /// It takes the steps of the life cycle until it kills itself.
    pub fn start_lifecycle(root: &Path, write_path: u64, SelfKill { phase, nth }: SelfKill) -> Self {
        Self::with_job(&json!({"root": root, "path": write_path, "phase": phase, "nth": nth}))
    }

    /// Each of its workers takes `steps` steps of `work`, and then it closes the store.
    pub fn start_work(dir: &Path, work: Work, write_path: u64, steps: u64, self_kill: Option<SelfKill>) -> Self {
        let (phase, nth) = self_kill.map_or(("never", 0), |kill| (kill.phase, kill.nth));
        let work = format!("{work:?}");
        Self::with_job(
            &json!({"dir": dir, "work": work, "path": write_path, "steps": steps, "phase": phase, "nth": nth}),
        )
    }

    fn with_job(job: &Value) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([
                "--exact",
                thread::current().name().unwrap(),
                "--include-ignored",
                "--nocapture",
            ])
            .env(JOB, job.to_string());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        Self {
            lines: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
            last_seen_in: String::new(),
        }
    }

    /// The next thing that it learnt, or `None` once it has ended.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let line = self.lines.next()?.unwrap();
            let Some((kind, rest)) = line.strip_prefix('@').and_then(|line| line.split_once(' ')) else {
                continue;
            };
            let numbers: Vec<u64> = rest.split(' ').filter_map(|number| number.parse().ok()).collect();
            let id = || Id {
                producer: numbers[0] as u32,
                number: numbers[1] as u32,
            };
            match kind {
                "trying" => return Some(Event::Trying(id())),
                "placed" => {
                    return Some(Event::Placed(
                        id(),
                        Place {
                            queue_offset: numbers[2],
                            log_offset: numbers[3],
                            end: numbers[4],
                        },
                    ));
                }
                "promised" => return Some(Event::Promised(numbers[0] as usize, numbers[1])),
                "kill" => return Some(Event::SurvivesKill(numbers[0])),
                "cut" => return Some(Event::SurvivesPowerCut(numbers[0])),
                _ => self.last_seen_in = rest.to_owned(),
            }
        }
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
    }

    pub fn wait(&mut self) -> process::ExitStatus {
        self.process.wait().unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        self.wait();
    }
}

/// One write for each line, so that a kill never leaves half of one.
fn say(line: String) {
    io::stdout()
        .lock()
        .write_all(format!("\n@{line}\n").as_bytes())
        .unwrap();
}

/// Counts down to the kill, once it has been armed with a number above 0.
struct Countdown(AtomicI64);

impl Seam for Countdown {
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        use mqstore::seam::Op::{List, Open, Read, Stat};
        let result = run();
        if !matches!(call.op, Open | Stat | List | Read) && self.0.fetch_sub(1, SeqCst) == 1 {
            if let Some(name @ ("allocate" | "checkpoint")) = thread::current().name() {
                say(format!("in {name}"));
            }
            // SAFETY: the call has no preconditions.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        result
    }
}

/// In a child, does its job and exits. In the test itself, does nothing.
pub fn take_over() {
    let Ok(job) = std::env::var(JOB) else { return };
    let job: Value = serde_json::from_str(&job).unwrap();
    let (number, countdown) = (
        |member: &str| job[member].as_u64().unwrap(),
        Arc::new(Countdown(AtomicI64::new(0))),
    );
    let enter = |phase: &str| {
        say(format!("in {phase}"));
        // A phase that is over too soon leaves the rest of the count to what follows.
        if job["phase"] == phase && countdown.0.load(SeqCst) <= 0 {
            countdown.0.store(number("nth") as i64, SeqCst);
        }
    };
    let tell = |event| match event {
        Event::Trying(id) => say(format!("trying {} {}", id.producer, id.number)),
        Event::Placed(id, at) => say(format!(
            "placed {} {} {} {} {}",
            id.producer, id.number, at.queue_offset, at.log_offset, at.end
        )),
        Event::Promised(which, value) => say(format!("promised {which} {value}")),
        Event::SurvivesKill(end) => say(format!("kill {end}")),
        Event::SurvivesPowerCut(end) => say(format!("cut {end}")),
    };
    // When the disk under it is shut down, errors are what is expected.
    let or_exit = |error: mqstore::Error| -> ! {
        say(format!("in an error: {error}"));
        process::exit(3)
    };

    enter("recovery");
    if let Some(root) = job["root"].as_str().map(Path::new) {
        let config = lifecycle::config(number("path")).seam(countdown.clone());
        let store = Store::open(root.join("store"), config.clone()).unwrap_or_else(|error| or_exit(error));
        lifecycle::work(&store, root, &config, number("path"), u64::MAX, enter, tell)
            .unwrap_or_else(|error| or_exit(error));
    }
    let work = job["work"].as_str().map(Work::named);
    let config = work.map_or(config(number("path")), |work| work.config(number("path")));
    let config = config.seam(countdown.clone());
    let store = Store::open(job["dir"].as_str().unwrap(), config).unwrap_or_else(|error| or_exit(error));
    enter("puts");
    if let Some(work) = work {
        work.run(&store, number("steps"), &tell)
            .unwrap_or_else(|error| or_exit(error));
    } else {
        thread::scope(|scope| {
            for producer in 0..PRODUCERS {
                let (mut producer, store) = (Producer::new(number("producers") as u32 + producer), &store);
                scope.spawn(move || {
                    (0..number("puts"))
                        .try_for_each(|_| producer.put(store, tell))
                        .unwrap_or_else(|error| or_exit(error))
                });
            }
        });
    }
    enter("close");
    store.close().unwrap_or_else(|error| or_exit(error));
    process::exit(0);
}
