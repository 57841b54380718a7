//! Bad input gets an error that names the limit, and changes nothing.

use std::time::Duration;

use mqstore::{Config, Error, Message, Store};

use crate::support::*;

#[test]
fn a_bad_message_is_refused_by_name_and_takes_no_offset() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().max_message_size(10_000)).unwrap();
    let (long, retry) = ("t".repeat(128), format!("%RETRY%{}", "g".repeat(249)));
    let (body, value) = (vec![0; 10_001], "v".repeat(32_767));
    let message = || Message::new("t", "x");
    let cases = [
        (Message::new("", "x"), "empty"),
        (Message::new("../t", "x"), "'.'"),
        (Message::new("a/b", "x"), "'/'"),
        (Message::new("订单", "x"), "'订'"),
        (Message::new("%LMQ%t", "x"), "reserved"),
        (Message::new(&long, "x"), "127"),
        (Message::new(&retry, "x"), "255"),
        (Message::new("t", &body), "maxMessageSize"),
        (Message::new("t", &body[..8100]), "mappedFileSizeCommitLog"),
        (message().property("p", &value), "32767"),
        (message().property("a\u{1}b", "v"), "separators"),
        (message().property("p", "a\u{2}b"), "separators"),
        (message().property("", "v"), "no name"),
        (message().tag("a\u{2}"), "separators"),
        (message().key("a\0"), "separators"),
        (message().key("two words"), "space"),
        (message().queue(-1i32 as u32), "2147483647"),
        (message().prepared_transaction_offset(-1), "negative"),
    ];
    for (bad, named) in cases {
        for error in [
            store.put(&bad).unwrap_err(),
            store.put_batch(&[message(), bad]).unwrap_err(),
        ] {
            assert!(
                matches!(error, Error::InvalidMessage { .. } | Error::TooLarge { .. })
                    && error.to_string().contains(named),
                "{error}"
            );
        }
    }
    let error = store.put_batch(&vec![Message::new("t", &body[..3000]); 3]).unwrap_err();
    assert!(
        matches!(
            error,
            Error::TooLarge {
                what: "batch",
                limit: 8184,
                ..
            }
        ),
        "{error}"
    );
    assert_eq!(
        (store.status().written, store.put(&message()).unwrap().queue_offset),
        (0, 0)
    );
}

#[test]
fn the_largest_record_fills_a_file_but_for_its_blank() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let overhead = store.put(&Message::new("t", "")).unwrap().size as usize;
    let body = vec![1; LOG_FILE as usize - 8 - overhead + 1];
    assert!(store.put(&Message::new("t", &body)).is_err());
    let offsets = [(); 2].map(|()| store.put(&Message::new("t", &body[1..])).unwrap().log_offset);
    assert_eq!(offsets, [LOG_FILE, 2 * LOG_FILE]);
    assert_eq!(bodies(&store, "t", 0).len(), 3);
}

#[test]
fn a_setting_that_makes_no_sense_is_refused_before_anything_is_created() {
    let config = Config::default;
    let cases = [
        (config().log_file_size(100), "mappedFileSizeCommitLog"),
        (config().log_file_size((4 << 30) + 1), "mappedFileSizeCommitLog"),
        (config().queue_file_size(0), "mappedFileSizeConsumeQueue"),
        (config().index_slots(0), "maxHashSlotNum"),
        (config().index_entries(1), "maxIndexNum"),
        (config().index_entries(107_000_000), "maxIndexNum"),
        (config().max_message_size(0), "maxMessageSize"),
        (config().pool_size(5), "transientStorePoolBytes"),
        (config().flush_interval(Duration::ZERO), "flushIntervalCommitLog"),
        (config().delay_levels(&[]), "messageDelayLevel"),
    ];
    let dir = scratch();
    for (config, setting) in cases {
        let error = Store::open(dir.path().join("new"), config).unwrap_err();
        assert!(
            matches!(error, Error::InvalidSetting { key, .. } if key == setting),
            "{error}"
        );
        assert!(names_in(dir.path()).is_empty());
    }
}

#[test]
fn keys_from_tuning_guides_are_honoured_or_explained() {
    let mut config = Config::default();
    for (key, value, equivalent) in [
        ("transientStorePoolSize", "5", "transientStorePoolBytes"),
        ("useDirectBuffer", "true", "transientStorePoolEnable"),
        ("sendMessageThreadPoolNums", "16", "--producers"),
        ("flushCommitLogTimed", "1s", "flushIntervalCommitLog"),
    ] {
        assert!(config.set(key, value).unwrap().unwrap().contains(equivalent));
    }
    assert_eq!(config.set("useTransientStorePool", " TRUE ").unwrap(), None);
    assert_eq!(config.set("mapedFileSizeCommitLog", "64 KiB").unwrap(), None);
    assert!(matches!(
        config.set("flushDiskType", "sometimes"),
        Err(Error::InvalidSetting {
            key: "flushDiskType",
            ..
        })
    ));
    assert!(matches!(
        config.set("maxMessageSize", "-1"),
        Err(Error::InvalidSetting { .. })
    ));
    assert!(matches!(
        config.set("brokerName", "a"),
        Err(Error::UnknownSetting { .. })
    ));

    let dir = scratch();
    let status = Store::open(dir.path(), config).unwrap().status();
    assert_eq!(
        (status.flush_mode, status.log_file_size),
        (mqstore::FlushMode::Pool, 65536)
    );
}

#[test]
fn the_settings_page_lists_every_setting() {
    let page = include_str!("../../docs/settings.md");
    assert_eq!(
        Config::setting_names()
            .filter(|name| !page.contains(&format!("| `{name}` |")))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}
