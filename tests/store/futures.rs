//! Puts and gets as futures.

use std::time::Duration;

use mqstore::seam::Op;
use mqstore::{Batch, Error, FlushMode, GetOptions, GetStatus, Message, Store};
use pollster::block_on;

use crate::support::seams::Steered;
use crate::support::*;

#[test]
fn puts_keep_call_order_however_they_are_polled_or_dropped() {
    for mode in MODES {
        let (dir, seam) = (scratch(), Steered::new());
        let store = Store::open(
            dir.path(),
            tiny().flush_mode(mode).sync_flush_timeout(NEVER).seam(seam.clone()),
        )
        .unwrap();
        // With no next file to be had, a put that blocked would hang the test here.
        seam.hold(|call| call.op == Op::Reserve);
        let futures: Vec<_> = numbered(0..400)
            .iter()
            .map(|body| store.put_async(&Message::new("t", body)))
            .collect();
        assert!(store.status().written <= LOG_FILE);
        seam.release();
        put_numbered(&store, 400..401);
        for (offset, future) in futures
            .into_iter()
            .enumerate()
            .rev()
            .filter(|(offset, _)| offset % 2 == 0)
        {
            assert_eq!(block_on(future).unwrap().queue_offset, offset as u64);
        }
        assert_eq!(bodies(&store, "t", 0), numbered(0..401));
    }
}

#[test]
fn too_many_waiting_puts_are_refused_and_a_close_carries_out_the_rest() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().log_file_size(8 << 20).seam(seam.clone())).unwrap();
    seam.hold(|call| call.op == Op::Reserve);
    let body = vec![7; 3 << 20];
    let first_poll = || {
        let future = std::pin::pin!(store.put_async(&Message::new("t", &body)));
        future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
    };
    let taken = std::iter::repeat_with(first_poll)
        .take(100)
        .take_while(|poll| !matches!(poll, std::task::Poll::Ready(Err(Error::Busy { .. }))))
        .count();
    assert_eq!(taken, 2 + 21);
    seam.release();
    store.close().unwrap();
    assert_eq!(
        Store::open(dir.path(), Default::default())
            .unwrap()
            .queue_range("t", 0)
            .unwrap(),
        0..23
    );
}

#[test]
fn a_batch_future_gives_a_receipt_for_each_message() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().flush_mode(FlushMode::Sync)).unwrap();
    let receipts =
        block_on(store.put_batch_async(&[Message::new("a", "1"), Message::new("b", "2"), Message::new("a", "3")]))
            .unwrap();
    assert_eq!(
        receipts.iter().map(|receipt| receipt.queue_offset).collect::<Vec<_>>(),
        [0, 0, 1]
    );
    assert_eq!(store.status().flushed, store.status().written);
    assert!(matches!(
        block_on(store.put_async(&Message::new("", "x"))),
        Err(Error::InvalidMessage { .. })
    ));
}

#[test]
fn a_waiting_get_ends_with_a_message_a_timeout_or_the_close() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let briefly = GetOptions::default().wait(Duration::from_millis(5));
    assert_eq!(
        block_on(store.get_async("t", 0, 0, &briefly)).unwrap().status(),
        GetStatus::NothingNew
    );
    assert_eq!(store.get("t", 0, 0, &briefly).unwrap().status(), GetStatus::NothingNew);

    let waiting = |topic, from| {
        let mut future = Box::pin(store.get_async(topic, 0, from, &GetOptions::default().wait(Duration::MAX)));
        assert!(is_pending(&mut future));
        std::thread::spawn(move || block_on(future))
    };
    let before_its_queue_exists = waiting("t", 0);
    put_numbered(&store, 0..1);
    let batch: Batch = before_its_queue_exists.join().unwrap().unwrap();
    assert_eq!(batch.iter().next().unwrap().body(), b"m0");

    let at_the_close = [waiting("t", 1), waiting("never", 0)];
    store.close().unwrap();
    assert!(
        at_the_close
            .into_iter()
            .all(|get| matches!(get.join().unwrap(), Err(Error::Closed)))
    );
}
