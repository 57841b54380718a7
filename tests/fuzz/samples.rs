//! Valid inputs for each target, which mutations start from.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use mqstore::broker::BrokerConfig;
use mqstore::{Config, Message, Store, Write};
use serde_json::{Value, json};

use crate::targets::ha_streams::{self, LOG_FILE_SIZE, TO_MASTER, WITH_EPOCHS};
use crate::targets::live_broker::{SEPARATOR, frame_of};

const HANDSHAKE: [u8; 4] = 1u32.to_be_bytes();
const TRANSFER: [u8; 4] = 2u32.to_be_bytes();
/// Epoch 1, which starts at log offset 0.
const FIRST_EPOCH: [u8; 12] = [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0];

struct Request {
    code: u32,
    fields: Value,
    body: Vec<u8>,
}

impl Request {
    fn new(code: u32, fields: &Value, body: impl Into<Vec<u8>>) -> Self {
        Self {
            code,
            fields: fields.clone(),
            body: body.into(),
        }
    }

    fn with_json_header(&self) -> Vec<u8> {
        let header = json!({"code": self.code, "language": "JAVA", "opaque": 1, "extFields": self.fields});
        [header.to_string().as_bytes(), SEPARATOR, &self.body].concat()
    }

    /// `None` if the code does not fit in such a header, as POP's do not.
    fn with_binary_header(&self) -> Option<Vec<u8>> {
        let mut fields = Vec::new();
        for (name, value) in self.fields.as_object().unwrap() {
            let value = value.as_str().map_or(value.to_string(), str::to_owned);
            fields.extend(after_u16_len(name.as_bytes()));
            fields.extend(after_u32_len(value.as_bytes()));
        }
        let mut input = u16::try_from(self.code).ok()?.to_be_bytes().to_vec();
        // The language, version, opaque, flag and the length of the remark are all 0.
        input.extend([0; 1 + 2 + 4 + 4 + 4]);
        input.extend(after_u32_len(&fields));
        Some([&input, SEPARATOR, &self.body].concat())
    }
}

fn after_u16_len(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn after_u32_len(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn sends() -> Vec<Request> {
    let fields = |properties: &str, is_batch: bool| {
        json!({
            "a": "producers", "b": "orders", "d": 4, "e": 0, "f": 0, "g": 1, "h": 0, "j": 0, "l": 16, "m": is_batch,
            "i": properties.replace('=', "\u{1}").replace(';', "\u{2}"),
        })
    };
    let all_properties = [
        "KEYS=a b;TAGS=eu;UNIQ_KEY=u",
        "DELAY=1",
        "TIMER_DELAY_MS=10",
        "TIMER_DELAY_SEC=1",
        "TIMER_DELIVER_MS=1",
        "TRAN_MSG=true;PGROUP=producers;CHECK_IMMUNITY_TIME_IN_SECONDS=1",
    ];
    let send = |properties| Request::new(310, &fields(properties, false), "body");
    let mut requests = Vec::from(all_properties.map(send));
    let item = [vec![0; 16], after_u32_len(b"body"), after_u16_len(b"KEYS\x01k")].concat();
    requests.push(Request::new(320, &fields("", true), item.repeat(3)));
    let reply = "MSG_TYPE=reply;CORRELATION_ID=1;REPLY_TO_CLIENT=c;TTL=3000";
    let short_names = fields(reply, false);
    let long_names = json!({
        "producerGroup": "producers", "topic": "orders", "defaultTopicQueueNums": 4, "queueId": 0, "sysFlag": 0,
        "bornTimestamp": 1, "flag": 0, "properties": short_names["i"],
    });
    requests.push(Request::new(324, &long_names, "reply"));
    requests.push(Request::new(325, &short_names, "reply"));
    requests
}

fn requests_with_json_bodies() -> Vec<Request> {
    let subscription = json!({"topic": "orders", "subString": "eu || us", "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({"groupName": "readers", "messageModel": 1, "subscriptionDataSet": [subscription]});
    let heartbeat = json!({"clientID": "c", "producerDataSet": [{"groupName": "p"}], "consumerDataSet": [consumer]});
    let queue = json!({"brokerName": "broker-a", "topic": "orders", "queueId": 0});
    let locks = json!({"consumerGroup": "readers", "clientId": "c", "mqSet": [queue, queue]});
    let check = json!({"subscriptionData": subscription});
    let group = json!({"groupName": "readers", "retryMaxTimes": 3, "retryQueueNums": 1});
    let request = |code, body: &Value| Request::new(code, &json!({}), body.to_string());
    vec![
        request(34, &heartbeat),
        request(41, &locks),
        request(42, &locks),
        request(46, &check),
        request(200, &group),
    ]
}

fn requests_without_bodies() -> Vec<Request> {
    let queue = json!({"consumerGroup": "readers", "topic": "orders", "queueId": 0, "commitOffset": 1, "timestamp": 1});
    let pull = json!({
        "consumerGroup": "readers", "topic": "orders", "queueId": 0, "queueOffset": 0, "maxMsgNums": 32,
        "maxMsgBytes": 4096, "sysFlag": 7, "commitOffset": 0, "suspendTimeoutMillis": 1, "subscription": "eu",
    });
    let query = json!({"topic": "orders", "key": "a", "maxNum": 32, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    let topic = json!({"topic": "orders", "readQueueNums": 4, "writeQueueNums": 4, "perm": 6});
    let send_back = json!({"group": "readers", "offset": 0, "delayLevel": 1, "maxReconsumeTimes": 2});
    let end =
        json!({"producerGroup": "producers", "commitLogOffset": 0, "tranStateTableOffset": 0, "commitOrRollback": 8});
    let reset = json!({"topic": "orders", "group": "readers", "timestamp": 1, "queueId": 0, "offset": 0});
    let recall_handle = BASE64_URL_SAFE.encode("v1 orders broker-a 4000000000001 u");
    let recall = json!({"topic": "orders", "recallHandle": recall_handle});
    let request = |code, fields| Request::new(code, fields, "");
    let mut requests = vec![
        request(11, &pull),
        request(12, &query),
        request(17, &topic),
        request(33, &send_back),
        request(36, &send_back),
        request(37, &end),
        request(222, &reset),
        request(370, &recall),
    ];
    requests.extend([14, 15, 21, 29, 30, 32, 38, 43, 105, 202, 208].map(|code| request(code, &queue)));
    requests
}

fn pop_requests() -> Vec<Request> {
    let pop = |queue_id: i32, is_ordered: bool, filter_type: &str, filter: &str| {
        json!({
            "consumerGroup": "poppers", "topic": "orders", "queueId": queue_id, "maxMsgNums": 2, "invisibleTime": 1,
            "pollTime": 0, "bornTime": 1, "initMode": 1, "order": is_ordered, "expType": filter_type, "exp": filter,
        })
    };
    let handle = json!({
        "consumerGroup": "poppers", "topic": "orders", "queueId": 0, "offset": 0, "invisibleTime": 1, "suspend": true,
        "extraInfo": "0 1700000000000 1 0 0 broker-a 0 0",
    });
    let ack = json!({"c": "poppers", "t": "orders", "r": "0", "so": 0, "q": 0, "rq": 0, "pt": 1, "it": 1, "b": "BQ=="});
    let batch = json!({"brokerName": "broker-a", "acks": [ack, ack]});
    let assignment = json!({
        "topic": "orders", "consumerGroup": "poppers", "clientId": "c", "strategyName": "AVG",
        "messageModel": "CLUSTERING",
    });
    let mode = json!({"topic": "orders", "consumerGroup": "poppers", "mode": "POP", "popShareQueueNum": 1});
    let with_body = |code, body: &Value| Request::new(code, &json!({}), body.to_string());
    vec![
        Request::new(200_050, &pop(-1, false, "TAG", "eu || us"), ""),
        Request::new(200_050, &pop(0, true, "SQL92", "TAGS IS NULL OR a > 1"), ""),
        Request::new(200_051, &handle, ""),
        Request::new(200_053, &handle, ""),
        with_body(200_151, &batch),
        with_body(400, &assignment),
        with_body(401, &mode),
    ]
}

pub fn remoting_requests() -> Vec<Vec<u8>> {
    let requests = [
        sends(),
        requests_with_json_bodies(),
        requests_without_bodies(),
        pop_requests(),
    ];
    let in_both_forms = |request: &Request| [Some(request.with_json_header()), request.with_binary_header()];
    requests.iter().flatten().flat_map(in_both_forms).flatten().collect()
}

pub fn remoting_frames() -> Vec<Vec<u8>> {
    remoting_requests().iter().map(|input| frame_of(input)).collect()
}

pub fn receipt_handles() -> Vec<Vec<u8>> {
    vec![b"workers:jobs:0:17:1:1700000000000".to_vec()]
}

pub fn sql92_filters() -> Vec<Vec<u8>> {
    let expressions = [
        "a = 2 AND (b <> 'it''s' OR NOT (c IS NOT NULL))",
        "a BETWEEN -1 AND 3000000000L or c not between .5 and +1.5e3",
        "TAGS IN ('eu', 'us') /* regions */ AND b NOT IN ('') -- none\n",
        "b CONTAINS 'ü' OR b NOT STARTSWITH 'it' OR b ENDSWITH 's'",
        "(((a >= c) = TRUE)) AND - - a <= 9223372036854775807 AND NULL IS NULL",
        "b LIKE 'a%'",
    ];
    let messages = ["a=2;b=it's;c=1.5e0;TAGS=eu", "a=-٢;c=0x1.8p1d"];
    let on_each_message = |expression| messages.map(|message| format!("{expression}\0{message}").into_bytes());
    expressions.into_iter().flat_map(on_each_message).collect()
}

/// Each setting with each of some values that it accepts, and a file with all of the syntax.
pub fn settings() -> Vec<Vec<u8>> {
    let values = [
        "1",
        "4096",
        "64MiB",
        "2s",
        "true",
        "04;16",
        "1s 5m 2h 1d",
        "127.0.0.1",
        "127.0.0.1:1;[::1]:2",
        "SYNC_FLUSH",
        "SLAVE",
    ];
    let file =
        "\u{feff}# comment\r\nbrokerName : \"a\" # comment\nmessageDelayLevel=1s \\\n  2s\nstoreHost 127.0.0.1\\:1\n";
    let mut files = vec![file.as_bytes().to_vec()];
    for name in Config::setting_names().chain(BrokerConfig::setting_names()) {
        let accepted = values
            .iter()
            .filter(|value| BrokerConfig::default().set(name, value).is_ok());
        files.extend(accepted.map(|value| format!("{name}={value}\n").into_bytes()));
    }
    files
}

/// A log with plain records, an atomic write, and the blank record that ends its first file.
fn log_bytes() -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    // Without the whole-record checksum, a replica takes records whose fields have been mutated.
    let store = Store::open(dir.path(), ha_streams::config().record_crc(false)).unwrap();
    let message = Message::new("orders", "body").key("a").tag("eu");
    store.put(&message).unwrap();
    let mut write = Write::new();
    write.create_topic("orders", 2);
    write.put(Message::new("orders", "first"));
    write.put(Message::new("orders", "second").queue(1));
    store.write(&write).unwrap();
    while store.put(&message).unwrap().log_offset < LOG_FILE_SIZE {}
    store.close().unwrap();
    std::fs::read(dir.path().join("commitlog/00000000000000000000")).unwrap()
}

fn master_handshake() -> Vec<u8> {
    let epochs_len = (FIRST_EPOCH.len() as u32).to_be_bytes();
    let log_end = LOG_FILE_SIZE.to_be_bytes();
    [&HANDSHAKE[..], &epochs_len, &log_end, &FIRST_EPOCH[..4], &FIRST_EPOCH].concat()
}

fn replica_handshake() -> Vec<u8> {
    [&HANDSHAKE[..], &[0; 4], &2u64.to_be_bytes()].concat()
}

fn frame_header_with_epoch(log_offset: u64, len: u32) -> Vec<u8> {
    let log_offset = log_offset.to_be_bytes();
    [
        &TRANSFER[..],
        &len.to_be_bytes(),
        &log_offset,
        &FIRST_EPOCH,
        &log_offset,
    ]
    .concat()
}

pub fn ha_messages() -> Vec<Vec<u8>> {
    vec![
        master_handshake(),
        replica_handshake(),
        frame_header_with_epoch(4096, 100),
    ]
}

pub fn ha_streams() -> Vec<Vec<u8>> {
    const FRAME_LEN: usize = 300;
    let mut classic = vec![0];
    let mut with_epochs = [vec![WITH_EPOCHS], master_handshake()].concat();
    for (index, chunk) in log_bytes().chunks(FRAME_LEN).enumerate() {
        let log_offset = (index * FRAME_LEN) as u64;
        classic.extend(log_offset.to_be_bytes());
        classic.extend(after_u32_len(chunk));
        with_epochs.extend(frame_header_with_epoch(log_offset, chunk.len() as u32));
        with_epochs.extend(chunk);
    }
    let ack = 0u64.to_be_bytes();
    let classic_acks = [&[TO_MASTER][..], &ack, &ack].concat();
    let mode = [TO_MASTER | WITH_EPOCHS];
    let acks_with_epochs = [&mode[..], &replica_handshake(), &TRANSFER, &ack, &TRANSFER, &ack].concat();
    vec![classic, with_epochs, classic_acks, acks_with_epochs]
}
