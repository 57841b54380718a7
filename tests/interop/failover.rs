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
pub const QUICK_TO_ELECT: &str = "controllerHeartBeatTimeoutMills=1200";
pub const QUICK: &str = "haMaxTimeSlaveNotCatchup=800\nhaHousekeepingInterval=1500\nslaveTimeout=1000\n\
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

const FAULTS: [Fault; 5] = [
    Fault::Kill,
    Fault::Pause,
    Fault::CutFromController,
    Fault::CutFromPeers,
    Fault::CutFromAll,
];
const CONTROLLER_AT: usize = 1;
const BROKERS_AT: [usize; 3] = [2, 3, 4];

/// The NameServer and the clients are on the first host.
struct Cluster {
    servers: Vec<Server>,
    hosts: [Host; 5],
    settings: &'static str,
}

fn start(hosts: &[Host], at: usize, settings: &str) -> Server {
    match at {
        0 => Server::name_server(&hosts[at], ""),
        CONTROLLER_AT => Server::controller(&hosts[at], CONTROLLER),
        _ => Server::broker(
            Kind::Ours,
            &hosts[at],
            "store",
            &format!("{CLUSTER}\n{QUICK}\n{settings}"),
            &["--topic", "load:4"],
        ),
    }
}

/// The newest epoch in which a broker has said that it is the master, and the size of its in-sync set.
pub fn last_term(broker: &Server) -> Option<(u32, usize)> {
    broker.output().lines().rev().find_map(|line| {
        let (epoch, news) = line
            .split_once("epoch ")?
            .1
            .split_once(": the master is this broker, and in sync are ")?;
        Some((epoch.parse().ok()?, news.split(',').count()))
    })
}

impl Cluster {
    fn new(settings: &'static str) -> Self {
        let hosts = Host::joined();
        let servers: Vec<_> = (0..5).map(|at| start(&hosts, at, settings)).collect();
        Self {
            servers: servers.into_iter().map(Server::ready).collect(),
            hosts,
            settings,
        }
    }

    fn finish(mut self, mut load: Load) {
        self.await_whole(&mut load);
        let (history, dirs) = (load.finish(), BROKERS_AT.map(|at| self.hosts[at].path("store")));
        assert_same_logs(&dirs.each_ref().map(|dir| dir.as_path()));
        let cuts: usize = BROKERS_AT
            .iter()
            .map(|&at| {
                self.servers[at]
                    .output()
                    .matches("that the master does not have")
                    .count()
            })
            .sum();
        eprintln!(
            "{} acknowledged, {} epochs, {cuts} tails cut",
            history.acknowledged.len(),
            self.term().0
        );
        self.servers.drain(2..).for_each(Server::stop);
        for dir in &dirs {
            history.check(&[("broker-a", dir)]);
            assert_verifies(dir, &Config::default());
        }
    }

    /// The newest epoch, the size of its in-sync set, and its master's host.
    fn term(&self) -> (u32, usize, usize) {
        let terms = BROKERS_AT
            .iter()
            .filter_map(|&at| last_term(&self.servers[at]).map(|(epoch, size)| (epoch, size, at)));
        terms.max().unwrap_or_default()
    }

    fn await_whole(&self, load: &mut Load) -> (u32, usize) {
        wait_until("all three are in sync", || self.term().1 == 3);
        load.await_more(40);
        let (epoch, size, master) = self.term();
        if size == 3 {
            (epoch, master)
        } else {
            self.await_whole(load)
        }
    }

    /// The master loses what it writes from now until `meanwhile` has run, and comes back at once.
    fn cut_masters_power(&mut self, at: usize, meanwhile: impl FnOnce(&mut Self)) {
        let (store, earlier) = (self.hosts[at].path("store"), self.hosts[at].path("earlier"));
        self.suffer(at, Fault::Pause, |_| {
            jvm::run(Command::new("cp").arg("-a").args([&store, &earlier]))
        });
        meanwhile(self);
        self.suffer(at, Fault::Kill, |cluster| {
            cluster.servers[at].process.wait().unwrap();
            std::fs::rename(&store, store.with_extension("lost")).unwrap();
            std::fs::rename(&earlier, &store).unwrap();
            // An operator's clean close must not make it forget the crash.
            jvm::run(Command::new(env!("CARGO_BIN_EXE_mqstore")).arg("recover").arg(&store));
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
                self.servers[at] = start(&self.hosts, at, self.settings).ready();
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
    let (mut random, mut cluster) = (
        fastrand::Rng::with_seed(number("MQSTORE_SEED", 1)),
        Cluster::new(QUICK_TO_ELECT),
    );
    let mut load = Load::with_held(&cluster.hosts[0], 4);
    for round in 1..=number("MQSTORE_FAILOVERS", 50) {
        let (epoch, master) = cluster.await_whole(&mut load);
        let harsh = [Fault::Kill, Fault::Pause, Fault::CutFromAll];
        if round % 4 == 0 {
            let replica = *random
                .choice(BROKERS_AT.iter().filter(|&&at| at != master).collect::<Vec<_>>())
                .unwrap();
            cluster.suffer(replica, harsh[random.usize(..3)], |cluster| {
                wait_until("the replica has left the set", || {
                    cluster.term().1 < 3 || cluster.term().0 > epoch
                });
                load.await_more(40);
            });
        } else if round == 5 {
            // The Controller notices nothing.
            cluster.suffer(CONTROLLER_AT, Fault::Kill, |cluster| {
                cluster.cut_masters_power(master, |_| load.await_more(100));
            });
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
    cluster.finish(load);
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_master_that_has_lost_its_tail_does_not_lead_though_it_is_the_first_back() {
    // A replica that left the in-sync set could not join it again while it is cut off from the Controller.
    let mut cluster = Cluster::new(
        "controllerHeartBeatTimeoutMills=30000\nhaMaxTimeSlaveNotCatchup=30000\nhaHousekeepingInterval=30000",
    );
    let mut load = Load::start(&cluster.hosts[0], 4);
    load.await_more(1200);
    let (epoch, master) = cluster.await_whole(&mut load);
    let replicas = || BROKERS_AT.into_iter().filter(|&at| at != master);
    replicas().for_each(|at| cluster.hosts[at].cut_off_from(&cluster.hosts[CONTROLLER_AT]));
    cluster.cut_masters_power(master, |cluster| {
        // A Controller that has restarted knows only of the master, and so elects no one when that dies.
        let said = |cluster: &Cluster, words: &str| cluster.servers[master].output().matches(words).count();
        let (fails, works) = ("asking the Controller fails", "asking the Controller works again");
        cluster.suffer(CONTROLLER_AT, Fault::Kill, |cluster| {
            wait_until("the master misses it", || said(cluster, fails) > said(cluster, works));
        });
        wait_until("the master has found it", || {
            said(cluster, fails) == said(cluster, works)
        });
        load.await_more(200);
    });
    wait_until("there is no master", || {
        cluster.servers[master]
            .output()
            .contains("leaves the election to others")
    });
    replicas().for_each(|at| cluster.hosts[at].heal());
    wait_until("another broker is the master", || cluster.term().0 > epoch);
    cluster.finish(load);
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_crashed_master_leads_in_the_end_if_no_other_comes_back() {
    let mut cluster = Cluster::new(QUICK_TO_ELECT);
    wait_until("all three are in sync", || cluster.term().1 == 3);
    let (epoch, _, master) = cluster.term();
    cluster.suffer(CONTROLLER_AT, Fault::Kill, |cluster| {
        cluster.suffer(master, Fault::Kill, |cluster| {
            BROKERS_AT
                .iter()
                .for_each(|&at| cluster.servers[at].signal(libc::SIGKILL));
        });
    });
    wait_until("it leads in a new epoch", || cluster.term().0 > epoch);
    assert!(
        cluster.servers[master]
            .output()
            .contains("leaves the election to others")
    );
}
