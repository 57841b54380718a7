//! What RocketMQ 5 added to Remoting, with Java's classic client: POP, assignment by the broker, SQL92,
//! request-reply, recall and TLS.

use crate::clients::{SETTINGS, java, with_a_second_try};
use crate::jvm::APACHE_5;
use crate::network::Host;
use crate::servers::{AdminShell, Kind, single};

const SCENARIOS: &str = "Popping.pushConsumer Popping.assignedPulls Consuming.sql Extras.requestReply Extras.recall \
    Extras.tls";

fn scenarios(kind: Kind) {
    let host = Host::alone();
    let _servers = single(kind, &host, SETTINGS);
    let mut admin = AdminShell::start(&host);
    admin.update("updateTopic -t popped -r 4 -w 4");
    admin.update("updateSubGroup -g popped");
    admin.update("setConsumeMode -t popped -g popped -m POP -q 0");
    drop(admin);
    java(&host, kind, APACHE_5, &[], SCENARIOS);
}

#[test]
#[ignore = "needs a JVM and root"]
fn remoting_5_features_work_with_our_broker() {
    scenarios(Kind::Ours);
}

#[test]
#[ignore = "needs a JVM and root"]
fn remoting_5_scenarios_hold_for_apaches_broker() {
    with_a_second_try(|| scenarios(Kind::Apaches));
}

/// Runs a scenario on the host's store with a broker of this kind, and then stops the broker.
fn take_turn(host: &Host, kind: Kind, scenario: &str) {
    let (broker, _name_server) = single(kind, host, SETTINGS);
    java(host, kind, APACHE_5, &[], scenario);
    broker.stop();
}

#[test]
#[ignore = "needs a JVM and root"]
fn our_broker_redelivers_exactly_what_apaches_left_unacknowledged() {
    let host = Host::alone();
    take_turn(&host, Kind::Apaches, "PopHandover.leaveWithARetry");
    take_turn(&host, Kind::Ours, "PopHandover.takeExactly");
}

#[test]
#[ignore = "needs a JVM and root"]
fn apaches_broker_redelivers_all_that_ours_left_unacknowledged() {
    let host = Host::alone();
    take_turn(&host, Kind::Ours, "PopHandover.leave");
    take_turn(&host, Kind::Apaches, "PopHandover.takeAtLeast");
}
