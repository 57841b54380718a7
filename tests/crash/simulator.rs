//! A disk that knows what has been synced, behind the store's seam.
//!
//! The store runs on real files. Beside them the simulator keeps what each file and directory is
//! sure to hold after a power cut. A cut writes out a new directory: what is sure, and a seeded
//! subset of the other sectors and directory entries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use fastrand::Rng;
use mqstore::seam::{Call, Op, Seam};
use tempfile::TempDir;

use crate::checker::Ledger;
use crate::support::scratch;

const SECTOR: usize = 512;

/// What a power cut left, and what had been promised by then.
pub struct Image {
    pub dir: TempDir,
    pub ledger: Ledger,
    /// Some unsynced sector or directory entry did not make it.
    pub lost_something: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    File(usize),
    Dir,
}

#[derive(Default)]
struct Inode {
    durable: Vec<u8>,
    /// The content when its last name was removed.
    last_content: Vec<u8>,
    /// Sectors that a failed sync left looking clean. Only a new write gets them to the disk.
    forgotten: HashMap<usize, Vec<u8>>,
}

type Failure = Box<dyn FnMut(&Call<'_>) -> Option<i32> + Send>;

pub struct State {
    root: PathBuf,
    random: Rng,
    inodes: Vec<Inode>,
    by_number: HashMap<u64, usize>,
    dirs: HashMap<PathBuf, BTreeMap<String, Node>>,
    /// The chance of a cut just before each sync.
    pub cut_chance: f64,
    pub images: Vec<Image>,
    /// Says which calls fail, and with which error number.
    pub failure: Option<Failure>,
    pub failures: usize,
}

pub struct Simulator {
    state: Mutex<State>,
    pub ledger: Mutex<Ledger>,
}

/// One process's way to the simulator.
pub struct Process {
    simulator: Arc<Simulator>,
    killed: AtomicBool,
}

impl Simulator {
    /// A disk on which all that is in `root` now is durable.
    pub fn new(root: &Path, seed: u64, ledger: Ledger) -> Arc<Self> {
        let mut state = State {
            root: root.to_owned(),
            random: Rng::with_seed(seed),
            inodes: Vec::new(),
            by_number: HashMap::new(),
            dirs: HashMap::new(),
            cut_chance: 0.0,
            images: Vec::new(),
            failure: None,
            failures: 0,
        };
        state.sync_tree(root);
        Arc::new(Self {
            state: Mutex::new(state),
            ledger: Mutex::new(ledger),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn process(self: &Arc<Self>) -> Arc<Process> {
        Arc::new(Process {
            simulator: self.clone(),
            killed: AtomicBool::new(false),
        })
    }

    pub fn cut(&self) -> Image {
        self.state().cut(&self.ledger)
    }
}

impl Process {
    /// From now on none of its calls has any effect.
    pub fn kill(&self) {
        let _no_call_under_way = self.simulator.state();
        self.killed.store(true, SeqCst);
    }
}

impl Seam for Process {
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let state = &mut *self.simulator.state();
        if self.killed.load(SeqCst) && call.op != Op::Lock {
            return Err(io::Error::other("the process was killed"));
        }
        if call.op.is_sync() && state.random.f64() < state.cut_chance {
            let image = state.cut(&self.simulator.ledger);
            state.images.push(image);
        }
        if let Some(errno) = state.failure.as_mut().and_then(|failure| failure(call)) {
            state.failures += 1;
            if let (Op::Sync(range), Some(file)) = (&call.op, call.file) {
                state.forget(file, range);
            }
            return Err(io::Error::from_raw_os_error(errno));
        }
        match (&call.op, call.file) {
            (Op::Sync(range), Some(file)) => state.sync_file(file, range),
            (Op::SyncDir, _) => state.sync_dir(call.path),
            (Op::SyncFilesystem, _) => state.sync_tree(&state.root.clone()),
            (Op::Write(range) | Op::Zero(range), Some(file)) => state.before_write(file, range),
            (Op::Remove | Op::Rename, _) => state.before_unlink(call.path),
            _ => {}
        }
        run()
    }
}

fn content(file: &fs::File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// The sectors that `range` touches in a file of `len` bytes, each with its part of `range`.
fn sectors(range: &Range<u64>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
    let (start, end) = (range.start as usize, range.end.min(len as u64) as usize);
    (start / SECTOR..end.div_ceil(SECTOR))
        .map(move |sector| (sector, start.max(sector * SECTOR)..end.min((sector + 1) * SECTOR)))
        .filter(|(_, part)| !part.is_empty())
}

fn whole_sector(bytes: &[u8], sector: usize) -> &[u8] {
    &bytes[sector * SECTOR..bytes.len().min((sector + 1) * SECTOR)]
}

impl State {
    fn id_of(&mut self, metadata: &fs::Metadata) -> usize {
        *self.by_number.entry(metadata.ino()).or_insert_with(|| {
            self.inodes.push(Inode::default());
            self.inodes.len() - 1
        })
    }

    fn inode(&mut self, file: &fs::File) -> &mut Inode {
        let id = self.id_of(&file.metadata().unwrap());
        &mut self.inodes[id]
    }

    fn sync_file(&mut self, file: &fs::File, range: &Range<u64>) {
        let (live, inode) = (content(file), self.inode(file));
        inode.durable.resize(live.len(), 0);
        for (sector, part) in sectors(range, live.len()) {
            if inode
                .forgotten
                .get(&sector)
                .is_none_or(|then| then != whole_sector(&live, sector))
            {
                inode.durable[part.clone()].copy_from_slice(&live[part]);
            }
        }
    }

    fn forget(&mut self, file: &fs::File, range: &Range<u64>) {
        let (live, inode) = (content(file), self.inode(file));
        inode
            .forgotten
            .extend(sectors(range, live.len()).map(|(sector, _)| (sector, whole_sector(&live, sector).to_vec())));
    }

    fn before_write(&mut self, file: &fs::File, range: &Range<u64>) {
        // Writeback may catch any version of a sector, not only the last.
        let len = self.inode(file).durable.len() as u64;
        if self.random.u8(..8) == 0 && file.metadata().unwrap().len() == len && len > 0 {
            let sector = self
                .random
                .u64(range.start.min(len - 1)..range.end.clamp(range.start + 1, u64::MAX).min(len))
                / SECTOR as u64
                * SECTOR as u64;
            self.sync_file(file, &(sector..sector + SECTOR as u64));
        }
        let inode = self.inode(file);
        sectors(range, usize::MAX).for_each(|(sector, _)| drop(inode.forgotten.remove(&sector)));
    }

    fn before_unlink(&mut self, path: &Path) {
        if let Some(metadata) = fs::metadata(path).ok().filter(|metadata| metadata.nlink() == 1) {
            let id = self.id_of(&metadata);
            self.inodes[id].last_content = fs::read(path).unwrap();
            self.by_number.remove(&metadata.ino());
        }
    }

    fn live_entries(&mut self, dir: &Path) -> BTreeMap<String, Node> {
        let entries = fs::read_dir(dir).into_iter().flatten().map(Result::unwrap);
        let node = |state: &mut Self, metadata: fs::Metadata| {
            if metadata.is_dir() {
                Node::Dir
            } else {
                Node::File(state.id_of(&metadata))
            }
        };
        entries
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    node(self, entry.metadata().unwrap()),
                )
            })
            .collect()
    }

    fn sync_dir(&mut self, dir: &Path) {
        if dir.starts_with(&self.root) {
            let entries = self.live_entries(dir);
            self.dirs.insert(dir.to_owned(), entries);
        }
    }

    fn sync_tree(&mut self, dir: &Path) {
        self.sync_dir(dir);
        for (name, node) in self.dirs[dir].clone() {
            match node {
                Node::Dir => self.sync_tree(&dir.join(name)),
                Node::File(_) => self.sync_file(&fs::File::open(dir.join(name)).unwrap(), &(0..u64::MAX)),
            }
        }
    }

    fn live_contents(&mut self, dir: &Path, contents: &mut HashMap<usize, Vec<u8>>) {
        for (name, node) in self.live_entries(dir) {
            match node {
                Node::Dir => self.live_contents(&dir.join(name), contents),
                Node::File(id) => drop(contents.insert(id, fs::read(dir.join(name)).unwrap())),
            }
        }
    }

    fn cut(&mut self, ledger: &Mutex<Ledger>) -> Image {
        // No sync can finish while the state is locked, but puts go on, so the ledger is read last.
        let mut live = HashMap::new();
        self.live_contents(&self.root.clone(), &mut live);
        let (dir, mut chance) = (scratch(), || [0.0, 0.1, 0.5, 0.9, 0.99, 1.0][self.random.usize(..6)]);
        let mut cut = Cut {
            sector_chance: chance(),
            entry_chance: chance(),
            live,
            written: HashMap::new(),
            lost_something: false,
        };
        cut.write_dir(self, &self.root.clone(), dir.path());
        Image {
            dir,
            ledger: ledger.lock().unwrap().clone(),
            lost_something: cut.lost_something,
        }
    }
}

struct Cut {
    /// The chances that an unsynced sector, and an unsynced directory entry, had reached the disk.
    sector_chance: f64,
    entry_chance: f64,
    live: HashMap<usize, Vec<u8>>,
    written: HashMap<usize, PathBuf>,
    lost_something: bool,
}

impl Cut {
    fn pick<T: PartialEq>(&mut self, random: &mut Rng, chance: f64, durable: T, live: T) -> T {
        if durable == live || random.f64() < chance {
            return live;
        }
        self.lost_something = true;
        durable
    }

    fn write_dir(&mut self, state: &mut State, dir: &Path, target: &Path) {
        let (durable, live) = (
            state.dirs.get(dir).cloned().unwrap_or_default(),
            state.live_entries(dir),
        );
        for name in durable.keys().chain(live.keys()).collect::<BTreeSet<_>>() {
            let path = target.join(name);
            match self.pick(&mut state.random, self.entry_chance, durable.get(name), live.get(name)) {
                Some(Node::Dir) => {
                    fs::create_dir(&path).unwrap();
                    self.write_dir(state, &dir.join(name), &path);
                }
                Some(Node::File(id)) if self.written.contains_key(id) => {
                    fs::hard_link(&self.written[id], path).unwrap()
                }
                Some(&Node::File(id)) => {
                    fs::write(&path, self.file(state, id)).unwrap();
                    self.written.insert(id, path);
                }
                None => {}
            }
        }
    }

    fn file(&mut self, state: &mut State, id: usize) -> Vec<u8> {
        let (inode, random) = (&state.inodes[id], &mut state.random);
        let mut live = self.live.get(&id).unwrap_or(&inode.last_content).clone();
        let len = self.pick(random, self.entry_chance, inode.durable.len(), live.len());
        let mut durable = inode.durable.clone();
        durable.resize(len, 0);
        live.resize(len, 0);
        let sectors = durable.chunks(SECTOR).zip(live.chunks(SECTOR)).enumerate();
        let chance = self.sector_chance;
        let chance_of = |sector, live: &[u8]| {
            if inode.forgotten.get(&sector).is_some_and(|then| then == live) {
                0.0
            } else {
                chance
            }
        };
        sectors
            .flat_map(|(sector, (durable, live))| self.pick(random, chance_of(sector, live), durable, live))
            .copied()
            .collect()
    }
}
