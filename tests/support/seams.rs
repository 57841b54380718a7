//! A seam that tests steer: it counts calls, holds them back, fails them, and sets the clock.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use mqstore::seam::{Call, Op, Seam, Space};

type Matcher = Box<dyn Fn(&Call<'_>) -> bool + Send>;

#[derive(Default)]
pub struct Steered {
    state: Mutex<State>,
    released: Condvar,
    /// The time that the store sees, or 0 for the real one.
    time: AtomicI64,
}

#[derive(Default)]
struct State {
    hold: Option<Matcher>,
    held: usize,
    /// Which calls fail, with which error number, and how many more of them.
    fail: Option<(Matcher, i32, usize)>,
    failed: usize,
    /// The room that the store sees under each of these directories.
    spaces: Vec<(PathBuf, Space)>,
    /// Each call made, with its path and the name of its thread.
    seen: Vec<(Op, String, String)>,
}

pub fn is_log(call: &Call<'_>) -> bool {
    call.path.parent().is_some_and(|dir| dir.ends_with("commitlog"))
}

pub fn is_log_sync(call: &Call<'_>) -> bool {
    // Preparing a file syncs its last byte alone.
    is_log(call) && matches!(&call.op, Op::Sync(range) if range.end - range.start > 1)
}

pub fn is_log_write(call: &Call<'_>) -> bool {
    is_log(call) && matches!(call.op, Op::Write(_))
}

impl Steered {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// With its clock standing at this time.
    pub fn at(unix_ms: i64) -> Arc<Self> {
        Arc::new(Self {
            time: unix_ms.into(),
            ..Self::default()
        })
    }

    pub fn set_space(&self, space: Space) {
        self.set_space_in("/".as_ref(), space);
    }

    pub fn set_space_in(&self, dir: &Path, space: Space) {
        self.state.lock().unwrap().spaces.push((dir.to_owned(), space));
    }

    pub fn hold(&self, matches: impl Fn(&Call<'_>) -> bool + Send + 'static) {
        self.state.lock().unwrap().hold = Some(Box::new(matches));
        self.released.notify_all();
    }

    pub fn held(&self) -> usize {
        self.state.lock().unwrap().held
    }

    pub fn fail(&self, times: usize, errno: i32, matches: impl Fn(&Call<'_>) -> bool + Send + 'static) {
        self.state.lock().unwrap().fail = Some((Box::new(matches), errno, times));
    }

    pub fn failed(&self) -> usize {
        self.state.lock().unwrap().failed
    }

    /// Ends all holding and failing.
    pub fn release(&self) {
        let mut state = self.state.lock().unwrap();
        (state.hold, state.fail) = (None, None);
        self.released.notify_all();
    }

    pub fn set_time(&self, unix_ms: i64) {
        self.time.store(unix_ms, SeqCst);
    }

    /// The calls made since the last time this was asked: operation, path and thread.
    pub fn take_seen(&self) -> Vec<(Op, String, String)> {
        std::mem::take(&mut self.state.lock().unwrap().seen)
    }
}

impl Seam for Steered {
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        state.held += 1;
        // A test that fails before it releases must not hang in the store's close.
        let is_held = |state: &mut State| state.hold.as_ref().is_some_and(|matches| matches(call));
        state = self
            .released
            .wait_timeout_while(state, super::PATIENCE, is_held)
            .unwrap()
            .0;
        state.held -= 1;
        if let Some((matches, errno, times @ 1..)) = &mut state.fail
            && matches(call)
        {
            *times -= 1;
            let error = io::Error::from_raw_os_error(*errno);
            state.failed += 1;
            return Err(error);
        }
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        state
            .seen
            .push((call.op.clone(), call.path.display().to_string(), thread));
        drop(state);
        run()
    }

    fn space(&self, dir: &Path, real: Space) -> Space {
        self.state
            .lock()
            .unwrap()
            .spaces
            .iter()
            .rfind(|(set, _)| dir.starts_with(set))
            .map_or(real, |(_, space)| *space)
    }

    fn clock(&self, unix_ms: i64) -> i64 {
        Some(self.time.load(SeqCst))
            .filter(|&time| time != 0)
            .unwrap_or(unix_ms)
    }
}
