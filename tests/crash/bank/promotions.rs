//! Two stores that take the lead in turn. Each master's link to its replica breaks at some byte, while tellers work.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Config, Error, Replication, Role, Store, Term};
use tempfile::TempDir;

use super::{Progress, Promise, WORKERS, Work, lost_steps};
use crate::checker::{Fault, Ledger};
use crate::power_cuts::Session;
use crate::simulator::Simulator;
use crate::support::{PATIENCE, SetOnDrop, assert_verifies, scratch, wait_until};
use crate::workload::Event;
use crate::{from_env, with_seeds};

const EPOCHS: u32 = 8;
const WORK: Work = Work::Transfers;

fn any_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// A store on a simulated disk of its own.
struct Node {
    session: Session,
    dir: TempDir,
    config: Config,
    id: u64,
}

impl Node {
    fn open(dir: TempDir, id: u64, random: &mut Rng) -> Self {
        let replication = Replication::default()
            .ack_timeout(PATIENCE)
            .heartbeat_interval(Duration::from_millis(20));
        let config = WORK.config(random.u64(..)).replication(replication);
        let simulator = Simulator::new(dir.path(), random.u64(..), Ledger::default());
        Self {
            session: Session::open(&simulator, dir.path(), &config).unwrap(),
            dir,
            config,
            id,
        }
    }

    fn store(&self) -> &Store {
        &self.session.store
    }

    fn after(self, fault: Fault, random: &mut Rng) -> Self {
        let simulator = self.session.simulator.clone();
        self.session.kill();
        let dir = match fault {
            Fault::Kill => self.dir,
            Fault::PowerCut => simulator.cut().dir,
        };
        Self::open(dir, self.id, random)
    }

    /// Grants every proposal, as a Controller would, until the replica is in the set.
    fn await_replica(&self) {
        wait_until("the replica is in sync", || {
            if let Some(ids) = self.store().propose_in_sync() {
                self.store().settle_in_sync(ids);
            }
            matches!(self.store().role(), Role::Master { replicas, .. } if replicas.iter().any(|one| one.is_in_sync))
        });
    }

    /// The ends of the log and its queues, and the tables, unless the store cannot be read yet.
    fn state(&self) -> Option<String> {
        let store = self.store();
        let tables = (
            store.topics().ok()?,
            store.groups().ok()?,
            store.consumer_offsets().ok()?,
        );
        Some(format!(
            "{} {:?} {tables:?}",
            store.status().written,
            store.queues().ok()?
        ))
    }
}

/// The network between a master and its replica.
struct Link {
    listener: TcpListener,
    master: SocketAddr,
    /// How many more of the master's bytes get through.
    budget: AtomicUsize,
    is_removed: AtomicBool,
}

impl Link {
    fn to(master: SocketAddr) -> Self {
        let listener = TcpListener::bind(any_port()).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self {
            listener,
            master,
            budget: AtomicUsize::new(usize::MAX),
            is_removed: AtomicBool::new(false),
        }
    }

    /// Carries one connection after another, until the link is removed.
    fn run(&self) {
        while !self.is_removed.load(SeqCst) {
            match self.listener.accept() {
                Ok((replica, _)) => _ = self.carry(&replica),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn carry(&self, mut replica: &TcpStream) -> io::Result<()> {
        replica.set_nonblocking(false)?;
        let mut master = &TcpStream::connect(self.master)?;
        let sockets = [master, replica];
        sockets.iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let hang_up = || sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        thread::scope(|scope| {
            scope.spawn(move || {
                _ = io::copy(&mut replica, &mut master);
                hang_up();
            });
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = master.read(&mut buffer) {
                let spend = |budget: usize| Some(budget.saturating_sub(len));
                let budget = self.budget.fetch_update(SeqCst, SeqCst, spend).unwrap();
                if self.is_removed.load(SeqCst) || replica.write_all(&buffer[..len.min(budget)]).is_err() {
                    break;
                }
            }
            hang_up();
        });
        Ok(())
    }
}

/// Audits a replica that has just been promoted. It must have all that its master acknowledged.
fn audit_promoted(node: &Node, ledger: &Ledger) -> Progress {
    let mut promised = Ledger::default();
    for worker in 0..WORKERS {
        promised.note(Promise::SurvivesKill.event(worker, Promise::Acknowledged.of(worker, ledger)));
        promised.note(Promise::Declared.event(worker, Promise::Declared.of(worker, ledger)));
    }
    WORK.audit(node.store(), &promised, Fault::Kill)
}

/// Has `replica` follow `master` until the two are alike. Then `act` gets the link between them.
fn while_following(master: &Node, address: SocketAddr, replica: &Node, act: impl FnOnce(&Link)) {
    let link = Link::to(address);
    thread::scope(|scope| {
        let _removal = SetOnDrop(&link.is_removed);
        scope.spawn(|| link.run());
        let link_address = link.listener.local_addr().unwrap().to_string();
        replica.store().follow_with_epochs(&link_address, replica.id).unwrap();
        master.await_replica();
        wait_until("the replica has its master's queues and tables, and no others", || {
            replica.state().is_some_and(|state| Some(state) == master.state())
        });
        act(&link);
    });
}

/// Has the tellers work until `link` has carried `budget` bytes, and then deposes the master.
fn work_until_the_link_breaks(master: &Node, link: &Link, budget: usize, ledger: &Mutex<Ledger>) {
    let tell = |event| {
        let is_declaration = matches!(event, Event::Promised(which, _) if which >= Promise::Declared.index(0));
        // A deposed master still takes changes to its own tables, which is no promise about the next master's.
        if !is_declaration || matches!(master.store().role(), Role::Master { .. }) {
            ledger.lock().unwrap().note(event);
        }
    };
    // The retries with which the tellers start show that the last master's ids and queue ends hold here.
    WORK.run(master.store(), 1, &tell).unwrap();
    link.budget.store(budget, SeqCst);
    thread::scope(|scope| {
        let tellers = scope.spawn(|| WORK.run(master.store(), 1000, &tell));
        wait_until("the link has broken", || {
            link.budget.load(SeqCst) == 0 || tellers.is_finished()
        });
        master.store().stand_by();
        let error = tellers.join().unwrap().unwrap_err();
        let is_deposed = matches!(
            error,
            Error::NotMaster { .. } | Error::Replication { .. } | Error::CatchingUp
        );
        assert!(is_deposed, "{error}");
    });
}

#[test]
fn transfers_stay_exact_and_acknowledged_state_survives() {
    let mut losses = 0;
    let promotions = with_seeds(from_env("MQSTORE_KILLS", 80) / 5, |seed| {
        let mut random = Rng::with_seed(seed);
        let [mut master, mut replica] = [1, 2].map(|id| Node::open(scratch(), id, &mut random));
        let lead = |node: &Node, epoch| {
            let term = Term::new(epoch, node.id, []);
            node.store().lead_with_epochs(any_port(), &term).unwrap()
        };
        let mut address = lead(&master, 1);
        let ledger = Mutex::new(Ledger::default());
        for epoch in 2..2 + EPOCHS {
            while_following(&master, address, &replica, |link| {
                work_until_the_link_breaks(&master, link, random.usize(1..40_000), &ledger);
                replica.store().stand_by();
            });
            if random.u8(..4) == 0 {
                replica = replica.after(Fault::Kill, &mut random);
            }
            match random.u8(..3) {
                0 => master = master.after(Fault::Kill, &mut random),
                1 => master = master.after(Fault::PowerCut, &mut random),
                _ => {}
            }
            (master, replica) = (replica, master);
            address = lead(&master, epoch);
            let ledger = ledger.lock().unwrap();
            losses += u64::from(lost_steps(audit_promoted(&master, &ledger), &ledger));
        }

        while_following(&master, address, &replica, |_| master.store().close().unwrap());
        replica.store().close().unwrap();
        for node in [master, replica] {
            assert_verifies(&node.dir.path().join("store"), &node.config);
        }
        EPOCHS.into()
    });
    println!("{promotions} promotions, of which {losses} took writes that were not acknowledged");
    assert!(losses > 0);
}
