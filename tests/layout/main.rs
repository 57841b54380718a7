//! `store-layout/` against the code: the sample is what the code writes, and the pages show what is in it.
//!
//! `MQSTORE_WRITE_SAMPLE=1` writes the sample anew, and `TRYCMD=overwrite` the pages' examples.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use mqstore::{Config, Dump, DumpItem, GetOptions, Message, Shutdown, Store, TopicOptions, Write};
use support::seams::Steered;
use support::*;

fn layout_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("store-layout")
}

fn write_sample(dir: &Path) {
    let clock = Steered::at(NOON);
    let config = Config::default()
        .log_file_size(1024)
        .queue_file_size(100)
        .index_slots(7)
        .index_entries(20);
    let store = Store::open(dir, on_demand(untimed(config)).seam(clock.clone())).unwrap();
    store
        .set_topic("prices", &TopicOptions::default().queues(1).compact(true))
        .unwrap();
    let order = |body| Message::new("orders", body).tag("eu").key("order-7");
    let price = |body, key| Message::new("prices", body).key(key);
    let messages = [
        order("created"),
        price("3.10", "tea"),
        order("paid"),
        Message::new("drafts", "never mind"),
        price("2.80", "coffee"),
        price("3.20", "tea"),
        order("shipped"),
    ];
    for (second, message) in (0..).zip(messages) {
        clock.set_time(NOON + 1000 * second);
        store.put(&message).unwrap();
    }
    store.delete_topic("drafts").unwrap();
    store.compact().unwrap();
    store.create_group("billing").unwrap();
    store.write(&billing_write()).unwrap();
    store.close().unwrap();
}

fn billing_write() -> Write<'static> {
    let mut write = Write::new();
    write.put(Message::new("invoices", "9.10").dedup_id("order-7"));
    write.commit_offset("billing", "orders", 0, 2);
    write
}

fn items(path: &Path) -> Vec<DumpItem> {
    let mut items = Vec::new();
    let gather = |item| {
        items.push(item);
        ControlFlow::Continue(())
    };
    Dump::open(path, None, &Config::default())
        .unwrap()
        .visit(0, gather)
        .unwrap();
    items
}

#[test]
fn the_sample_is_what_the_code_writes() {
    let (sample, fresh) = (layout_dir().join("sample"), scratch());
    if std::env::var_os("MQSTORE_WRITE_SAMPLE").is_some() {
        drop(std::fs::remove_dir_all(&sample));
        write_sample(&sample);
    }
    write_sample(fresh.path());
    let (kept, written) = (contents(&sample), contents(fresh.path()));
    assert_eq!(kept.len(), written.len());
    // The token is random, and an index file is named in the local time zone.
    let steady_fields = |dir: &Path| {
        let fields = items(&dir.join("mqstore.checkpoint"))
            .into_iter()
            .flat_map(|item| item.fields);
        fields
            .filter(|field| !["token", "crc", "first_index_file", "last_index_file"].contains(&field.name))
            .collect::<Vec<_>>()
    };
    assert_eq!(steady_fields(&sample), steady_fields(fresh.path()));
    for ((path, bytes), (other_path, other_bytes)) in kept.iter().zip(&written) {
        assert!(path == other_path || path.starts_with("index"), "{path:?}");
        assert!(
            bytes == other_bytes || path == Path::new("lock") || path == Path::new("mqstore.checkpoint"),
            "{path:?}"
        );
    }
}

#[test]
fn the_sample_opens_whole() {
    let (copy, config) = (copy_of(&layout_dir().join("sample")), on_demand(Config::default()));
    assert_verifies(copy.path(), &config);
    let store = Store::open(copy.path(), config.seam(Steered::at(NOON + 60_000))).unwrap();
    let report = store.recovery();
    assert!(report.shutdown == Shutdown::Clean && !(report.adopted || report.queues_rebuilt || report.index_rebuilt));
    assert_eq!(
        (
            bodies(&store, "orders", 0).join(" "),
            bodies(&store, "prices", 0).join(" ")
        ),
        ("created paid shipped".into(), "2.80 3.20".into())
    );
    assert_eq!(
        (
            store.topic("drafts").unwrap(),
            store.committed_offset("billing", "orders", 0).unwrap()
        ),
        (None, Some(2))
    );
    assert!(store.write(&billing_write()).unwrap().duplicate);
}

#[test]
fn the_pages_show_what_is_in_the_sample() {
    trycmd::TestCases::new().case("store-layout/*.md");
    let read = |path: &str| std::fs::read_to_string(layout_dir().join(path)).unwrap();
    assert!(read("config.md").contains(&read("sample/config/consumerOffset.json")));
}

/// A store whose `mqstore/holds` has a row of each kind. The sample has no such file.
fn store_with_holds() -> tempfile::TempDir {
    struct Idle;
    impl mqstore::DispatchHook for Idle {
        fn dispatch(&self, _: &mqstore::Record<'_>) -> std::io::Result<()> {
            Ok(())
        }
    }
    let dir = scratch();
    let config = Config::small()
        .retention(None)
        .named_hook("audit", mqstore::HookStart::End, Idle);
    let store = Store::open(dir.path(), config).unwrap();
    store.set_hold("export", mqstore::Hold::From(0)).unwrap();
    store.set_hold("bills", mqstore::Hold::Group("billing".into())).unwrap();
    dir
}

/// A row of a byte table is `| At | Bytes | Field | …`. Where it gives numbers, some item must have them.
#[test]
fn the_byte_tables_have_every_field_where_it_is() {
    let (sample, copy) = (layout_dir().join("sample"), scratch());
    mqstore::backup(&sample, copy.path(), &Config::default(), |_| ()).unwrap();
    let holding = store_with_holds();
    let paths = contents(&sample)
        .into_keys()
        .map(|path| sample.join(path))
        .chain([copy.path().join("mqstore/backup"), holding.path().join("mqstore/holds")]);
    let fields: Vec<_> = paths
        .flat_map(|path| items(&path))
        .flat_map(|item| item.fields)
        .filter(|field| !field.range.is_empty())
        .collect();
    let mut listed = BTreeSet::from(["content".to_owned()]);
    for page in names_in(layout_dir()).iter().filter(|name| name.ends_with(".md")) {
        for line in std::fs::read_to_string(layout_dir().join(page)).unwrap().lines() {
            let ["", at, len, name, _, ""] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                continue;
            };
            let Some(name) = name.strip_prefix('`').and_then(|name| name.strip_suffix('`')) else {
                continue;
            };
            let agrees = |stated: &str, found: usize| stated.parse().ok().is_none_or(|stated: usize| stated == found);
            let is_there = fields
                .iter()
                .any(|field| field.name == name && agrees(at, field.range.start) && agrees(len, field.range.len()));
            // The sample has no tombstone.
            assert!(
                is_there || ["tombstones_below", "applied_at"].contains(&name),
                "{page}: {line}"
            );
            listed.insert(name.to_owned());
        }
    }
    assert_eq!(
        fields
            .iter()
            .map(|field| field.name)
            .filter(|name| !listed.contains(*name))
            .collect::<BTreeSet<_>>(),
        BTreeSet::new()
    );
}

/// The tables of the write header and of its changes, against the sample's last write.
#[test]
fn a_write_has_the_bytes_that_its_page_gives() {
    let sample = layout_dir().join("sample");
    let store = Store::open_read_only(&sample, Config::default()).unwrap();
    let batch = store.get("invoices", 0, 0, &GetOptions::default()).unwrap();
    let member = batch.iter().next().unwrap();
    let size = member.as_bytes().len() as u32;
    assert_eq!(member.properties().next(), Some(("MQS_DEDUP_ID", "order-7")));

    let fingerprint = member.body_crc() ^ size.rotate_left(8);
    let header_body: &[&[u8]] = &[
        b"\0WR\x01",
        &size.to_be_bytes(),
        &1u32.to_be_bytes(),
        &fingerprint.to_be_bytes(),
        b"\x04\x02\0\x0eorders@billing",
        &0u32.to_be_bytes(),
        &2u64.to_be_bytes(),
    ];
    let log = contents(&sample.join("commitlog")).into_values().flatten();
    let before_member: Vec<u8> = log.take(member.log_offset() as usize).collect();
    // The header's topic and properties, with their lengths, take 28 bytes.
    assert!(before_member[..before_member.len() - 28].ends_with(&header_body.concat()));
}
