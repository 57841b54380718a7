use std::net::TcpListener;

use serde_json::json;

use super::client::{GrpcClient, normal};
use super::proto::{Proto, proto, resource};
use crate::cluster::Cluster;
use crate::command::feed;
use crate::server::{Server, own_host};
use crate::support::scratch;

fn route(client: &GrpcClient, topic: &str) -> Proto {
    let dialled = proto(2, proto(1, "outside.example").with_number(2, 18081));
    client.call("QueryRoute", &proto(1, resource(topic)).with(2, dialled))
}

/// The `HOST:PORT` of each queue.
fn addresses(route: &Proto) -> Vec<String> {
    let addresses = route.all(2).into_iter().map(|queue| queue.at(4).at(3).at(2));
    Vec::from_iter(addresses.map(|address| format!("{}:{}", address.text(1), address.number(2))))
}

#[test]
fn a_route_leads_back_through_the_address_that_the_client_has_dialled() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic orders:2");
    let client = server.grpc();
    assert_eq!(addresses(&route(&client, "orders").ok()), ["outside.example:18081"; 2]);
    assert_eq!(addresses(&route(&client, "yet-to-be-created").ok()).len(), 4);
    assert_eq!(addresses(&route(&client, "%DLQ%no-dead-letter-yet").ok()).len(), 1);
    route(&client, "a b").has_status(40002, "");
    server.client().delete_topic("orders");
    route(&client, "orders").has_status(40402, "orders");
}

#[test]
fn a_declared_type_is_checked_and_lite_topics_are_refused_by_name() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    for (topic, kind) in [("ordered", "FIFO"), ("rooms", "LITE")] {
        let attributes = format!("+message.type={kind}");
        let fields =
            json!({"topic": topic, "readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "attributes": attributes});
        server.client().ask(17, fields).ok();
    }
    let client = server.grpc();
    client.send(normal("ordered", "m")).has_status(40014, "only FIFO");
    route(&client, "rooms").has_status(50100, "lite topics");
    let subscribed = client.call("SyncLiteSubscription", &Proto::default());
    subscribed.has_status(50100, "lite topics");
}

#[test]
fn a_taken_port_stops_the_start_only_if_it_was_asked_for() {
    let dir = scratch();
    let host = own_host(1);
    let _taken = TcpListener::bind((host, 8081));
    let args = format!("--listen {host}:0 --route-listen off");
    let server = Server::of(Server::command(dir.path(), &args));
    assert!(server.facts["grpc_listen"].is_null() && server.errors().contains("without gRPC"));
    server.client().send("t", "", "m").ok();
    server.stop();
    let asking = Server::command(dir.path(), &format!("{args} --grpc-listen 8081"));
    feed(asking, "").fails(1, &["--grpc-listen"]);
}

#[test]
fn a_replica_sends_clients_to_its_master() {
    let cluster = Cluster::new("--topic orders:2");
    let pair = cluster.start_pair();
    let client = pair.replica.grpc();
    crate::support::wait_until("the route is known", || route(&client, "orders").code() == 20000);
    assert_eq!(addresses(&route(&client, "orders")), [pair.master.grpc_address(); 2]);
    client.send(normal("orders", "m")).has_status(50002, "not the master");
}

#[test]
fn wiping_the_write_permission_reaches_the_routes_of_grpc() {
    const READ: u64 = 2;
    const READ_WRITE: u64 = 4;
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic orders:1");
    let permission = || route(&server.grpc(), "orders").ok().at(2).number(3);
    server.client().ask(205, json!({"brokerName": "broker-a"})).ok();
    assert_eq!(permission(), READ);
    server.client().ask(327, json!({"brokerName": "broker-a"})).ok();
    assert_eq!(permission(), READ_WRITE);
}
