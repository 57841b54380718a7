//! The console's guards and its text, over plain HTTP. The interop suite does its jobs in a browser.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::command::{command, feed, run};
use crate::commands::bury;
use crate::server::Server;
use crate::support::scratch;

const CONSOLE: &str = "--console 127.0.0.1:0";
const ACTIONS: [&str; 6] = ["/create-topic", "/send", "/reset", "/pause", "/resend", "/purge"];

struct Browser {
    address: String,
    cookie: String,
}

struct Reply {
    status: u16,
    text: String,
}

impl Browser {
    fn of(server: &Server) -> Self {
        Self {
            address: server.facts["console"].as_str().unwrap().to_owned(),
            cookie: String::new(),
        }
    }

    fn ask(&self, request_line: &str, headers: &str, body: &str) -> Reply {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let head = format!("{request_line} HTTP/1.1\r\n{headers}Cookie: {}\r\n", self.cookie);
        write!(socket, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        Reply {
            status: text[9..12].parse().unwrap(),
            text,
        }
    }

    fn get(&self, path: &str) -> Reply {
        self.ask(&format!("GET {path}"), &format!("Host: {}\r\n", self.address), "")
    }

    fn post(&self, path: &str, form: &str) -> Reply {
        let headers = format!("Host: {0}\r\nOrigin: http://{0}\r\n", self.address);
        self.ask(&format!("POST {path}"), &headers, form)
    }

    fn sign_in(&mut self, name: &str, secret: &str) -> u16 {
        let reply = self.post("/sign-in", &format!("name={name}&secret={secret}"));
        if let Some((_, rest)) = reply.text.split_once("set-cookie: ") {
            assert!(rest.contains("HttpOnly; SameSite=Strict"));
            self.cookie = rest.split(';').next().unwrap().to_owned();
        }
        reply.status
    }
}

#[test]
fn another_sites_page_can_neither_read_nor_change_anything() {
    let dir = scratch();
    let server = Server::start(dir.path(), &format!("{CONSOLE} --set consoleHostNames=mq.example"));
    let browser = Browser::of(&server);
    let status_as = |host: &str| browser.ask("GET /topics", &format!("Host: {host}\r\n"), "").status;
    let hosts = [
        "localhost:1",
        "[::1]:1",
        "MQ.example",
        "evil.example",
        "localhost.evil.example",
        "",
    ];
    assert_eq!(hosts.map(status_as), [200, 200, 200, 403, 403, 403]);
    for origin in [
        "",
        "Origin: null\r\n",
        "Origin: http://evil.example\r\n",
        "Origin: http://127.0.0.1:1\r\n",
    ] {
        let headers = format!("Host: {}\r\n{origin}", browser.address);
        assert_eq!(
            browser.ask("POST /create-topic", &headers, "name=t&queues=1").status,
            403
        );
    }
    assert_eq!(browser.get("/create-topic?name=t&queues=1").status, 404);
    assert_eq!(browser.get("/topic?name=t").status, 404);
    assert!(browser.get("/").text.contains("frame-ancestors 'none'"));
    assert_eq!(browser.post("/create-topic", "name=t&queues=1").status, 303);
    run(dir.path(), "serve other --console 0.0.0.0:0").fails(2, &["not a loopback"]);
}

#[test]
fn a_key_sees_what_its_rules_allow_and_only_an_admin_changes_anything() {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "ops ops-secret admin\napp app-secret").unwrap();
    let server = Server::start(dir.path(), &format!("{CONSOLE} --access-keys keys --topic open:1"));
    let mut client = server.client();
    client.key = Some(("ops", "ops-secret"));
    let offset = client.send("payroll", "KEYS=k;UNIQ_KEY=U", "salary").ok().log_offset();
    client.send("payroll", "DELAY=18", "salary").ok();
    run(dir.path(), "acl store deny app Topic:payroll All").ok();
    let pages = [
        "/topics".to_owned(),
        "/waiting".to_owned(),
        "/messages?topic=payroll".to_owned(),
        "/messages?topic=payroll&by=key&value=k".to_owned(),
        "/messages?by=id&value=U".to_owned(),
        format!("/message?offset={offset}"),
    ];
    let shows_it = |browser: &Browser, page: &String| {
        let text = browser.get(page).text;
        text.contains("salary") || text.contains("name=payroll")
    };

    let mut browser = Browser::of(&server);
    assert!(pages.iter().all(|page| browser.get(page).status == 401));
    assert_eq!(browser.get("/readyz").status, 200);
    assert_eq!(browser.sign_in("app", "wrong"), 401);
    assert_eq!(browser.sign_in("app", "app-secret"), 303);
    assert!(browser.get("/topics").text.contains("open"));
    assert_eq!(pages.iter().find(|page| shows_it(&browser, page)), None);
    assert_eq!(
        ACTIONS.map(|action| browser.post(action, "topic=open&body=m").status),
        [403; 6]
    );

    browser.sign_in("ops", "ops-secret");
    assert_eq!(pages.iter().find(|page| !shows_it(&browser, page)), None);
    assert_eq!(browser.post("/send", "topic=open&body=m").status, 303);
    std::fs::write(dir.path().join("keys"), "ops rotated admin").unwrap();
    server.reload();
    assert_eq!(browser.get("/").status, 401);
    browser.sign_in("ops", "rotated");
    browser.post("/sign-out", "");
    assert_eq!(browser.get("/").status, 401);
}

#[test]
fn bodies_keys_and_names_stay_text_on_every_page() {
    let dir = scratch();
    let server = Server::start(dir.path(), &format!("{CONSOLE} --topic t:1"));
    let markup = "\"'><xss>\u{202e}";
    let properties = format!("KEYS={markup};TAGS={markup};UNIQ_KEY={markup};{markup}={markup}");
    let mut client = server.client();
    let offset = client.send("t", &properties, markup).ok().log_offset();
    client.send("t", &format!("{properties};DELAY=18"), markup).ok();
    client.join(markup, "g", markup, markup);
    bury(&mut client, "g", offset);
    let browser = Browser::of(&server);
    let encoded = "%22'%3E%3Cxss%3E";
    for page in [
        "/group?name=g",
        "/dead-letters?group=g",
        "/messages?topic=t",
        "/waiting",
        &format!("/message?offset={offset}"),
        &format!("/topics?q={encoded}"),
        &format!("/topic?name={encoded}"),
        &format!("/messages?topic={encoded}&by=key&value={encoded}"),
    ] {
        let text = browser.get(page).text;
        assert!(text.contains("&lt;xss&gt;") && !text.contains("<xss"), "{page}: {text}");
    }
    assert!(
        !browser
            .get(&format!("/message?offset={offset}"))
            .text
            .contains('\u{202e}')
    );
}

#[test]
fn with_ten_thousand_topics_every_list_is_a_page_long() {
    let dir = scratch();
    let lines: String = (0..10_000)
        .map(|n| format!("{{\"topic\": \"t{n}\", \"body\": \"m\"}}\n"))
        .collect();
    let server = Server::start(dir.path(), &format!("{CONSOLE} --set mappedFileSizeConsumeQueue=200"));
    feed(command(dir.path(), "put store --input jsonl --atomic 1000"), lines).ok();
    let browser = Browser::of(&server);
    for page in ["/", "/topics", "/groups", "/log", "/dead-letters"] {
        let reply = browser.get(page);
        assert!(reply.status == 200 && reply.text.len() < 100_000, "{page}");
    }
    assert!(browser.get("/topics").text.contains("200 of 10,000"));
    assert!(browser.get("/topics?q=T9999").text.contains("name=t9999"));
}
