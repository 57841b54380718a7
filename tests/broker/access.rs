use serde_json::json;

use crate::client::send_fields;
use crate::command::{feed, run};
use crate::producing::set_topic;
use crate::server::Server;
use crate::support::scratch;

#[test]
fn an_address_that_is_not_loopback_needs_keys_or_consent() {
    let dir = scratch();
    for flag in ["--listen", "--route-listen", "--grpc-listen", "--metrics"] {
        run(dir.path(), &format!("serve {flag} 0.0.0.0:0"))
            .fails(2, &["not a loopback", "--access-keys", "--allow-anonymous"]);
    }
    run(dir.path(), "serve --set aclEnable=true").fails(2, &["--access-keys"]);
    assert!(!dir.path().join("store").exists());
}

#[test]
fn only_signed_requests_are_served_and_only_an_admin_changes_topics() {
    let dir = scratch();
    std::fs::write(
        dir.path().join("keys"),
        "\u{feff}# comment\r\napp s3cret\r\n\r\nroot\tt0p#secret admin # ours\r\n",
    )
    .unwrap();
    let server = Server::start(dir.path(), "--access-keys keys");
    let mut client = server.client();
    client.ask(105, json!({"topic": "t"})).ok();
    client.send("t", "", "m").fails(16, "signed");
    for key in [("app", "wrong"), ("nobody", "s3cret")] {
        client.key = Some(key);
        client.pull("t", 0).fails(16, "unknown, or the signature is wrong");
    }
    client.key = Some(("app", "s3cret"));
    let mut tampered = client.encode(310, send_fields("t", ""), b"m");
    *tampered.last_mut().unwrap() = b'n';
    std::io::Write::write_all(&mut client.socket, &tampered).unwrap();
    client.read().unwrap().fails(16, "signature is wrong");
    client.send("t", "", "m").ok();
    for code in [17, 200, 207, 215, 216, 222] {
        client.ask(code, json!({"topic": "t"})).fails(16, "an admin's");
    }
    client.key = Some(("root", "t0p#secret"));
    set_topic(&mut client, "t", 2, 6).ok();
    assert_eq!(
        (
            client.pull("t", 0).bodies(),
            server.metric(r#"refused_requests_total{reason="denied"}"#)
        ),
        (vec!["m".to_owned()], 10.0)
    );
    run(dir.path(), &format!("ping {}", server.address())).ok();
}

#[test]
fn each_of_the_sends_that_arrive_together_needs_its_own_signature_and_right() {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "root t0p admin\napp s3cret\n").unwrap();
    let server = Server::start(dir.path(), "--access-keys keys");
    let mut client = server.client();
    let root = Some(("root", "t0p"));
    client.key = root;
    set_topic(&mut client, "t", 1, 6).ok();
    let reader = json!({"username": "reader", "password": "r3ad", "userType": "Normal"});
    client
        .ask_with(3001, json!({"username": "reader"}), reader.to_string())
        .ok();
    let sends = [
        (root, "a", 0),
        (root, "b", 0),
        (Some(("root", "wrong")), "wrong secret", 16),
        (root, "c", 0),
        (None, "unsigned", 16),
        (root, "d", 0),
        (Some(("reader", "r3ad")), "no right", 16),
        (root, "e", 0),
        (Some(("app", "s3cret")), "f", 0),
        (Some(("app", "s3cret")), "tampered", 16),
        (root, "g", 0),
    ];
    let mut frames = Vec::new();
    for (key, body, _) in sends {
        client.key = key;
        frames.extend(client.encode(310, send_fields("t", "TAGS=eu;UNIQ_KEY=1"), body.as_bytes()));
        if body == "tampered" {
            *frames.last_mut().unwrap() ^= 1;
        }
    }
    std::io::Write::write_all(&mut client.socket, &frames).unwrap();
    for (opaque, (_, body, code)) in (3..).zip(sends) {
        assert_eq!(client.reply(opaque).code(), code, "{body}");
    }
    assert_eq!(client.pull("t", 0).bodies(), ["a", "b", "c", "d", "e", "f", "g"]);
    assert_eq!(server.metric(r#"refused_requests_total{reason="denied"}"#), 4.0);
}

#[test]
fn a_bad_key_file_names_its_line_and_no_secret() {
    let dir = scratch();
    for (text, words) in [
        ("a b\nc hidden root", "line 2"),
        ("a hidden\na c", "there already"),
        ("a admin", "line 1"),
        ("# none", "no key"),
    ] {
        std::fs::write(dir.path().join("keys"), text).unwrap();
        assert!(
            !feed(Server::command(dir.path(), "--access-keys keys"), "")
                .fails(1, &[words])
                .err
                .contains("hidden")
        );
    }
}

#[test]
fn a_stranger_is_refused_before_a_large_body_has_come() {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "app s3cret").unwrap();
    let server = Server::start(dir.path(), "--access-keys keys");
    let mut client = server.client();
    let request = client.encode(310, send_fields("t", ""), &[0; 1 << 20]);
    std::io::Write::write_all(&mut client.socket, &request[..2000]).unwrap();
    client.read().unwrap().fails(16, "signed");
}
