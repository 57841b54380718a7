//! Compressed bodies.
#![cfg(feature = "compression")]

use mqstore::{Compression, Error, Message, Store};

use crate::support::*;

#[test]
fn each_codec_gives_rocketmqs_flags_and_its_body_back_up_to_a_limit() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let body = "squeeze me ".repeat(10_000);
    for (codec, flag, magic) in [
        (Compression::Zlib, 0x301, &[0x78][..]),
        (Compression::Lz4, 0x101, &[0x04, 0x22, 0x4D, 0x18]),
        (Compression::Zstd, 0x201, &[0x28, 0xB5, 0x2F, 0xFD]),
    ] {
        let message = Message::new("t", &body).compress(codec);
        let in_batch = store.put_batch(&[Message::new("t", "plain"), message.clone()]).unwrap()[1];
        for receipt in [
            store.put(&message).unwrap(),
            pollster::block_on(store.put_async(&message)).unwrap(),
            in_batch,
        ] {
            let found = store.get_at(receipt.log_offset).unwrap().unwrap();
            let record = found.record();
            assert!(record.sys_flag() == flag && record.body().starts_with(magic) && record.is_compressed());
            assert_eq!(record.decompressed_body(body.len()).unwrap(), body.as_bytes());
            assert!(matches!(
                record.decompressed_body(body.len() - 1),
                Err(Error::TooLarge { .. })
            ));
        }
    }
}

#[test]
fn odd_bodies_are_left_alone_or_refused() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().max_message_size(1000)).unwrap();
    let stored = |message: Message<'_>| {
        store
            .get_at(store.put(&message.compress(Compression::Zstd)).unwrap().log_offset)
            .unwrap()
            .unwrap()
    };
    assert_eq!(stored(Message::new("t", "")).record().sys_flag(), 0);
    for flag in [0x1, 0x101, 0x201, 0x701] {
        let found = stored(Message::new("t", "not what it says").sys_flag(flag));
        assert_eq!(found.record().body(), b"not what it says");
        assert!(
            matches!(found.record().decompressed_body(1000), Err(Error::Codec { .. })),
            "{flag:#x}"
        );
    }
    assert!(matches!(
        store.put(&Message::new("t", &[0; 1001]).compress(Compression::Lz4)),
        Err(Error::TooLarge { .. })
    ));
}
