//! Whatever the quick decoder accepts, the general one decodes to the same message.

use fastrand::Rng;

use super::*;
use crate::broker::remoting::wire::Request;

const NUMBERS: [&str; 9] = ["0", "3", "-1", "+2", "007", "", "2147483648", "1700000000000", "x"];
const NAMES: [&str; 11] = [
    "KEYS",
    "TAGS",
    "UNIQ_KEY",
    "WAIT",
    "DELAY",
    "TRACE_ON",
    "__CRC32#",
    "a",
    "",
    "名",
    "REPLY_TO_CLIENT",
];
const VALUES: [&str; 9] = ["true", "false", "k1 k2", "", "é€", "\"", "\\u0001", "\u{1}", "\n"];

/// Mostly `usual`, and now and then one of `odd`.
fn pick(random: &mut Rng, usual: &'static str, odd: &[&'static str]) -> String {
    let is_odd = random.u8(..12) == 0;
    if is_odd { odd[random.usize(..odd.len())] } else { usual }.to_owned()
}

fn random_fields(random: &mut Rng, names: &FieldNames) -> Vec<(&'static str, String)> {
    let mut properties = String::new();
    for usual_name in &NAMES[..random.usize(..5)] {
        properties += &pick(random, usual_name, &NAMES);
        properties += &pick(random, "\u{1}", &["", "\u{2}"]);
        properties += &pick(random, "true", &VALUES);
        properties += &pick(random, "\u{2}", &[""]);
    }
    let mut fields = vec![
        (names.topic, pick(random, "orders", &VALUES)),
        (names.properties, properties),
        (names.is_batch, pick(random, "false", &["true", "TRUE", "1", "0", ""])),
        ("other", pick(random, "TBW102", &VALUES)),
    ];
    let numbers = [
        names.asked_queues,
        names.queue_id,
        names.sys_flag,
        names.born_timestamp,
        names.flag,
    ];
    for name in numbers.into_iter().chain([names.reconsume_times, names.max_retries]) {
        let usual = NUMBERS[random.usize(..2)];
        fields.push((name, pick(random, usual, &NUMBERS)));
    }
    random.shuffle(&mut fields);
    match random.u8(..10) {
        0 => drop(fields.pop()),
        1 => fields.push((fields[0].0, "1".to_owned())),
        _ => {}
    }
    fields
}

fn json_header(random: &mut Rng, code: i32, fields: &[(&str, String)]) -> Vec<u8> {
    let field = |(name, value): &(&str, String)| format!("\"{name}\":{}", serde_json::json!(value));
    let fields: Vec<String> = fields.iter().map(field).collect();
    let mut members = vec![
        format!(r#""extFields":{{{}}}"#, fields.join(",")),
        format!(r#""flag":{}"#, pick(random, "0", &["1", "2", "-0", "0.0", "\"0\""])),
        format!(r#""opaque":{}"#, pick(random, "41", &NUMBERS)),
        format!(r#""version":{}"#, pick(random, "475", &NUMBERS)),
        r#""language":"JAVA""#.to_owned(),
        pick(
            random,
            r#""serializeTypeCurrentRPC":"JSON""#,
            &[r#""remark":"""#, r#""flag":2"#, r#""code":11"#],
        ),
    ];
    random.shuffle(&mut members);
    format!(r#"{{"code":{code},{}}}"#, members.join(",")).into_bytes()
}

fn binary_header(random: &mut Rng, code: i32, fields: &[(&str, String)]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for (name, value) in fields {
        encoded.extend((name.len() as u16).to_be_bytes());
        encoded.extend(name.as_bytes());
        encoded.extend((value.len() as u32).to_be_bytes());
        encoded.extend(value.as_bytes());
    }
    let mut header = (code as u16).to_be_bytes().to_vec();
    header.extend([0, 1, 219]);
    for number in [random.i32(..), random.i32(0..3), 0, encoded.len() as i32] {
        header.extend(number.to_be_bytes());
    }
    [header, encoded].concat()
}

fn random_frame(random: &mut Rng) -> Vec<u8> {
    let (code, names) = if random.bool() {
        (code::SEND_MESSAGE, &LONG_NAMES)
    } else {
        (code::SEND_MESSAGE_V2, &SHORT_NAMES)
    };
    let fields = random_fields(random, names);
    let is_binary = random.bool();
    let mut header = if is_binary { binary_header } else { json_header }(random, code, &fields);
    let at = random.usize(..header.len());
    match random.u8(..8) {
        0 => header[at] = random.choice(*b"\"\\{},: 012\x01\x02\xff").unwrap(),
        1 => drop(header.remove(at)),
        _ => {}
    }
    let stated_len = (4 + header.len() + 4) as u32;
    let form_and_len = u32::from(is_binary) << 24 | header.len() as u32;
    [
        &stated_len.to_be_bytes(),
        &form_and_len.to_be_bytes(),
        &header[..],
        b"body",
    ]
    .concat()
}

#[test]
fn the_two_decoders_agree() {
    let origin = SendOrigin {
        born_host: "10.0.0.1:1".parse().unwrap(),
        store_host: "10.0.0.2:2".parse().unwrap(),
        stamps: Stamps {
            cluster: "cluster",
            region: "region",
            allows_traces: true,
        },
    };
    let mut random = Rng::with_seed(1);
    let mut accepted_counts = [0; 2];
    for _ in 0..40_000 {
        let frame = random_frame(&mut random);
        let Some(quick) = decode(&frame, origin) else { continue };
        let shown = String::from_utf8_lossy(&frame);
        let prefix = Prefix::parse(frame.first_chunk().unwrap()).unwrap();
        let request = Request::parse(prefix, &frame).expect(&shown);
        let mut general = send::decode(&request, origin).expect(&shown);
        general.whole.queue_id = general.queue_id.try_into().unwrap();

        assert!(general.waits && !general.is_batch && !request.is_response(), "{shown}");
        assert_eq!(quick.sender.to, request.return_address(), "{shown}");
        let unique_key = general.whole.get(UNIQUE_KEY).unwrap_or_default();
        assert_eq!(&quick.sender.unique_key[..], unique_key.as_bytes(), "{shown}");
        let quick_message = quick.message.transaction(crate::Transaction::None);
        assert_eq!(
            format!("{quick_message:?}"),
            format!("{:?}", general.whole.message()),
            "{shown}"
        );
        accepted_counts[usize::from(frame[4])] += 1;
    }
    assert!(accepted_counts.iter().all(|count| *count > 2000), "{accepted_counts:?}");
}
