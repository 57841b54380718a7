//! Three of our brokers and Apache's Controller, each on a host of its own, under a real client's load and seeded faults.
//! `MQSTORE_SEED` and `MQSTORE_FAILOVERS` choose another run.

use std::process::Command;

use mqstore::Config;

use crate::history::{Load, assert_same_logs};
use crate::jvm;
use crate::network::Host;
use crate::servers::{Kind, Server, wait_until};
use crate::support::assert_verifies;

/// Only periods and sizes: what decides about loss is left at its default.
pub const CLUSTER: &str = "enableControllerMode=true\nnamesrvAddr=10.0.0.1:9876\ncontrollerAddr=10.0.0.2:9878\n\
    haAllowedAddresses=10.0.0.3;10.0.0.4;10.0.0.5\nmappedFileSizeCommitLog=131072\nbrokerHeartbeatInterval=200\n\
    haSendHeartbeatInterval=200\nsyncBrokerMetadataPeriod=500";
const QUICK: &str = "controllerHeartBeatTimeoutMills=1200\nhaMaxTimeSlaveNotCatchup=800\nhaHousekeepingInterval=1500\nslaveTimeout=1000\n\
    transactionTimeOut=1000\ntransactionCheckInterval=1000\nmaxHashSlotNum=1009\nmaxIndexNum=20000";
pub const CONTROLLER: &str = "scanNotActiveBrokerInterval=200\nscanInactiveMasterInterval=500";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    /// From the Controller alone.
    CutFromController,
    /// From it and the other brokers, while clients still reach it.
    CutFromPeers,
    CutFromAll,
}

const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Pause, Fault::CutFromController, Fault::CutFromPeers, Fault::CutFromAll];
const CONTROLLER_AT: usize = 1;
const BROKERS_AT: [usize; 3] = [2, 3, 4];

/// The NameServer and the clients are on the first host.
struct Cluster {
    servers: Vec<Server>,
    hosts: [Host; 5],
}

fn start(hosts: &[Host], at: usize) -> Server {
    match at {
        0 => Server::name_server(&hosts[at], ""),
        CONTROLLER_AT => Server::controller(&hosts[at], CONTROLLER),
        _ => Server::broker(Kind::Ours, &hosts[at], "store", &format!("{CLUSTER}\n{QUICK}"), &["--topic", "load:4"]),
    }
}

/// The newest epoch in which a broker has said that it is the master, and the size of its in-sync set.
pub fn last_term(broker: &Server) -> Option<(u32, usize)> {
    broker.output().lines().rev().find_map(|line| {
        let (epoch, news) = line.split_once("epoch ")?.1.split_once(": the master is this broker, and in sync are ")?;
        Some((epoch.parse().ok()?, news.split(',').count()))
    })
}

impl Cluster {
    /// The newest epoch, the size of its in-sync set, and its master's host.
    fn term(&self) -> (u32, usize, usize) {
        let terms =
            BROKERS_AT.iter().filter_map(|&at| last_term(&self.servers[at]).map(|(epoch, size)| (epoch, size, at)));
        terms.max().unwrap_or_default()
    }

    fn await_whole(&self, load: &mut Load) -> (u32, usize) {
        wait_until("all three are in sync", || self.term().1 == 3);
        load.await_more(40);
        let (epoch, size, master) = self.term();
        if size == 3 { (epoch, master) } else { self.await_whole(load) }
    }

    /// The master loses what it has written of late, and is back before the Controller has noticed anything.
    fn cut_masters_power(&mut self, at: usize, load: &mut Load) {
        let (store, earlier) = (self.hosts[at].path("store"), self.hosts[at].path("earlier"));
        self.suffer(at, Fault::Pause, |_| jvm::run(Command::new("cp").arg("-a").args([&store, &earlier])));
        self.suffer(CONTROLLER_AT, Fault::Kill, |cluster| {
            load.await_more(100);
            cluster.suffer(at, Fault::Kill, |_| {
                std::fs::rename(&store, store.with_extension("lost"))
                    .and_then(|()| std::fs::rename(&earlier, &store))
                    .unwrap();
            });
        });
    }

    /// Keeps the fault up for as long as `meanwhile` runs.
    fn suffer(&mut self, at: usize, fault: Fault, meanwhile: impl FnOnce(&mut Self)) {
        let cut = |others: &[usize]| {
            others
                .iter()
                .filter(|&&other| other != at)
                .for_each(|&other| self.hosts[at].cut_off_from(&self.hosts[other]))
        };
        match fault {
            Fault::Kill => self.servers[at].signal(libc::SIGKILL),
            Fault::Pause => self.servers[at].signal(libc::SIGSTOP),
            Fault::CutFromController => cut(&[CONTROLLER_AT]),
            Fault::CutFromPeers => cut(&[1, 2, 3, 4]),
            Fault::CutFromAll => cut(&[0, 1, 2, 3, 4]),
        }
        meanwhile(self);
        match fault {
            Fault::Kill => {
                self.servers[at].process.wait().unwrap();
                self.servers[at] = start(&self.hosts, at).ready();
            }
            Fault::Pause => self.servers[at].signal(libc::SIGCONT),
            _ => self.hosts[at].heal(),
        }
    }
}

#[test]
#[ignore = "needs a JVM and root"]
fn fifty_failovers_in_a_row_lose_nothing() {
    let number = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (mut random, hosts) = (fastrand::Rng::with_seed(number("MQSTORE_SEED", 1)), Host::joined());
    let servers: Vec<_> = (0..5).map(|at| start(&hosts, at)).collect();
    let mut cluster = Cluster { servers: servers.into_iter().map(Server::ready).collect(), hosts };
    let mut load = Load::with_held(&cluster.hosts[0], 4);
    for round in 1..=number("MQSTORE_FAILOVERS", 50) {
        let (epoch, master) = cluster.await_whole(&mut load);
        let harsh = [Fault::Kill, Fault::Pause, Fault::CutFromAll];
        if round % 4 == 0 {
            let replica = *random.choice(BROKERS_AT.iter().filter(|&&at| at != master).collect::<Vec<_>>()).unwrap();
            cluster.suffer(replica, harsh[random.usize(..3)], |cluster| {
                wait_until("the replica has left the set", || cluster.term().1 < 3 || cluster.term().0 > epoch);
                load.await_more(40);
            });
        } else if round == 5 {
            cluster.cut_masters_power(master, &mut load);
            wait_until("another broker is the master", || cluster.term().0 > epoch);
        } else if round % 8 == 2 {
            // Sends need no Controller.
            cluster.suffer(CONTROLLER_AT, harsh[round as usize / 8 % 3], |_| load.await_more(400));
        }
        let ((epoch, master), fault) = (cluster.await_whole(&mut load), FAULTS[random.usize(..FAULTS.len())]);
        eprintln!("failover {round}: {fault:?} of host {master} in epoch {epoch}");
        cluster.suffer(master, fault, |cluster| {
            wait_until("another broker is the master", || cluster.term().0 > epoch);
            // Now and then the old master returns before the new one has taken a message.
            load.await_more(if random.u8(..4) == 0 { 0 } else { 40 });
        });
    }
    cluster.await_whole(&mut load);
    let (history, dirs) = (load.finish(), BROKERS_AT.map(|at| cluster.hosts[at].path("store")));
    assert_same_logs(&dirs.each_ref().map(|dir| dir.as_path()));
    let cuts: usize = BROKERS_AT
        .iter()
        .map(|&at| cluster.servers[at].output().matches("that the master does not have").count())
        .sum();
    eprintln!("{} acknowledged, {} epochs, {cuts} tails cut", history.acknowledged.len(), cluster.term().0);
    cluster.servers.drain(2..).for_each(Server::stop);
    for dir in &dirs {
        history.check(&[("broker-a", dir)]);
        assert_verifies(dir, &Config::default());
    }
}
