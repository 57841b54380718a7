use std::time::Duration;

use super::client::{MINUTE, bodies, message, normal, receive_request, waiting};
use super::proto::{Proto, proto};
use crate::server::Server;
use crate::support::{scratch, wait_until};

/// A push consumer's receive, which the broker renews.
fn push_request(attempt_id: &str) -> Proto {
    receive_request("g", "t").with_number(6, 1).with(8, attempt_id)
}

#[test]
fn a_consumer_that_starts_first_gets_the_first_message_of_a_new_topic() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    let poll = client.start("ReceiveMessage", &waiting(receive_request("g", "t")));
    wait_until("the receive is held", || server.metric("held_pulls") > 0.0);
    client.send(normal("t", "first")).ok();
    assert_eq!(bodies(&poll.jobs()), ["first"]);
}

#[test]
fn after_a_kill_handles_still_hold_and_only_what_is_unacknowledged_comes_again() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1 --flush sync");
    let client = server.grpc();
    for body in ["done", "done later", "failed"] {
        client.send(normal("t", body)).ok();
    }
    let jobs = client.take(&receive_request("g", "t"), 3);
    client.ack("g", "t", &jobs[0].handle).ok();
    drop(server);

    let server = Server::start(dir.path(), "--flush sync");
    let client = server.grpc();
    assert!(client.receive(&receive_request("g", "t")).is_empty());
    client.ack("g", "t", &jobs[1].handle).ok();
    let soon = Duration::from_millis(20);
    client.change_invisible_time("g", "t", &jobs[2].handle, soon).ok();
    let again = client.take(&receive_request("g", "t"), 1);
    assert_eq!((bodies(&again), again[0].attempt), (vec!["failed"], 2));
    let stale = client.change_invisible_time("g", "t", &jobs[2].handle, MINUTE);
    stale.has_status(40013, "");
}

#[test]
fn a_fifo_group_gets_the_next_message_of_a_message_group_only_after_the_one_before() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--fifo-group g");
    let client = server.grpc();
    for body in ["1", "2"] {
        client
            .send(message("t", body, proto(17, "order-7").with_number(6, 2)))
            .ok();
    }
    let one = receive_request("g", "t").with_number(4, 1);
    let first = client.take(&one, 1);
    assert_eq!(bodies(&first), ["1"]);
    assert!(client.receive(&one).is_empty());
    let poll = client.start("ReceiveMessage", &waiting(one));
    client.ack("g", "t", &first[0].handle).ok();
    assert_eq!(bodies(&poll.jobs()), ["2"]);
}

#[test]
fn a_dead_letter_says_where_it_has_come_from_and_is_made_once() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    client.send(normal("t", "poison")).ok();
    let job = client.take(&receive_request("g", "t"), 1).remove(0);
    for _ in 0..2 {
        client.bury("g", "t", &job.handle).ok();
    }
    let dead = client.take(&receive_request("watchers", "%DLQ%g"), 1);
    assert_eq!(bodies(&dead), ["poison"]);
    assert_eq!(dead[0].message.at(3).at(20).text(1), "t");
}

#[test]
fn a_push_consumer_that_repeats_a_receive_gets_the_messages_of_the_lost_answer() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    client.send(normal("t", "m")).ok();
    client.take(&push_request("first"), 1);
    assert!(client.receive(&push_request("second")).is_empty());
    let again = client.take(&push_request("first"), 1);
    assert_eq!((bodies(&again), again[0].attempt), (vec!["m"], 1));
}

#[test]
fn the_messages_of_a_reply_that_is_broken_off_come_again_at_once() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    for _ in 0..8 {
        client.send(normal("t", "x".repeat(100_000))).ok();
    }
    let mut broken = client.start("ReceiveMessage", &waiting(push_request("first")));
    broken.response().ok();
    drop(broken);
    assert!(
        client
            .take(&push_request("second"), 8)
            .iter()
            .all(|job| job.attempt == 1)
    );
}

#[test]
fn one_message_with_a_priority_starves_no_queue() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:4");
    let client = server.grpc();
    let one = receive_request("g", "t").with_number(4, 1);
    client
        .send(message("t", "m", Proto::default().with_number(6, 6).with_number(22, 0)))
        .ok();
    client.take(&one, 1);
    for _ in 0..40 {
        client.send(normal("t", "m")).ok();
    }
    let queue_ids = client.take(&one, 8).into_iter().map(|job| job.message.at(3).number(13));
    assert_eq!(std::collections::BTreeSet::from_iter(queue_ids).len(), 4);
}

#[test]
fn what_a_push_consumer_leaves_at_its_farewell_goes_to_the_next_one() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let leaving = server.grpc();
    leaving.send(normal("t", "m")).ok();
    leaving.take(&push_request("first"), 1);
    leaving.call("NotifyClientTermination", &Proto::default()).ok();
    assert_eq!(bodies(&server.grpc().take(&push_request("other"), 1)), ["m"]);
}

#[test]
fn a_receive_takes_a_filter_of_either_kind() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut producer = server.client();
    producer.send("t", "TAGS=eu;price=5", "cheap").ok();
    producer.send("t", "TAGS=us;price=50", "dear").ok();
    let client = server.grpc();
    let filtered = |group, kind, text| receive_request(group, "t").with(3, proto(2, text).with_number(1, kind));
    assert_eq!(bodies(&client.take(&filtered("a", 1, "eu || asia"), 1)), ["cheap"]);
    assert_eq!(bodies(&client.take(&filtered("b", 2, "price > 9"), 1)), ["dear"]);
    let refused = client.call("ReceiveMessage", &filtered("c", 2, "price != 9"));
    refused.has_status(40010, "<>");
}
