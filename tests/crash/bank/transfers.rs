//! Bank transfers. A teller reads an order, and in one write debits an account, credits another, and commits.
//!
//! Every order can be made again from its teller and number, so an audit knows what each topic must have.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Error, FlushMode, GetOptions, Message, PutStatus, Result, Store, TopicOptions, Write, WriteReceipt};

use super::{Promise, Tell, WORKERS, body, parse};
use crate::checker::Ledger;
use crate::support::{bodies, read_queue};

const ORDERS: &str = "orders";
const DEBITS: &str = "debits";
const TELLERS: &str = "tellers";
/// A group that commits outside the writes, at the start of each declared page.
const STATEMENTS: &str = "statements";
const ACCOUNTS: u32 = 2;
/// How many of a teller's transfers go to one topic of credits, a *page*.
const PAGE_LEN: u64 = 20;
/// The queue count of a declared page, which no put would give it.
const DECLARED_QUEUES: u32 = 7;
const ORDERS_AT_ONCE: u64 = 6;

struct Transfer {
    teller: u32,
    number: u64,
    /// The account that is credited, and so a queue that the tellers share.
    account: u32,
    order: String,
    debit: String,
    credit: String,
    has_id: bool,
    expects_offset: bool,
    waits: bool,
    is_future: bool,
}

fn page_topic(number: u64) -> String {
    format!("credits-{}", number / PAGE_LEN)
}

fn page_group(number: u64) -> String {
    format!("auditors-{}", number / PAGE_LEN)
}

/// Whether a transfer is the first of a page that is declared. The other pages are created by their first write.
fn declares_page(number: u64) -> bool {
    number % (2 * PAGE_LEN) == PAGE_LEN
}

impl Transfer {
    fn new(teller: u32, number: u64) -> Self {
        let mut random = Rng::with_seed(u64::from(teller) << 32 | number);
        // Most writes span several sectors, so that a power cut can tear them.
        let max_padding = if random.u8(..10) == 0 { 2000 } else { 400 };
        Self {
            teller,
            number,
            account: random.u32(..ACCOUNTS),
            order: body(teller, number, 0),
            debit: body(teller, number, random.usize(..max_padding)),
            credit: body(teller, number, random.usize(..max_padding)),
            has_id: random.bool(),
            expects_offset: random.bool(),
            waits: random.u8(..3) > 0,
            is_future: random.u8(..4) == 0,
        }
    }

    fn write(&self, store: &Store) -> Result<WriteReceipt> {
        let topic = page_topic(self.number);
        let mut debit = Message::new(DEBITS, &self.debit).queue(self.teller);
        let mut credit = Message::new(&topic, &self.credit).queue(self.account);
        if self.expects_offset {
            debit = debit.expect_offset(self.number);
        }
        if self.has_id {
            credit = credit.dedup_id(&self.order);
        }
        let mut write = Write::new();
        write.put(debit.wait(self.waits));
        write.put(credit.wait(self.waits));
        write.commit_offset(TELLERS, ORDERS, self.teller, self.number + 1);
        if self.is_future {
            pollster::block_on(store.write_async(&write))
        } else {
            store.write(&write)
        }
    }

    /// Repeats a transfer that is among the first `done`, if it has an id or a condition to stop it.
    fn retry(&self, store: &Store, done: u64) -> Result<()> {
        if self.has_id {
            let receipt = self.write(store)?;
            assert!(receipt.duplicate, "transfer {} was stored again", self.order);
            let first = receipt.receipt(1).unwrap();
            if let Some(record) = store.get_at(first.log_offset)? {
                assert_eq!(record.record().body(), self.credit.as_bytes());
            }
        } else if self.expects_offset {
            match self.write(store) {
                Err(Error::QueueEndMismatch { actual, .. }) => assert_eq!(actual, done),
                Err(error) => return Err(error),
                Ok(receipt) => panic!("transfer {} was stored again: {receipt:?}", self.order),
            }
        }
        Ok(())
    }
}

/// Makes the next `count` transfers of a teller.
pub fn run(store: &Store, teller: u32, count: u64, tell: Tell<'_>) -> Result<()> {
    let first = store.committed_offset(TELLERS, ORDERS, teller)?.unwrap_or(0);
    // A teller that starts again cannot know which of its last writes were stored.
    for number in first.saturating_sub(3)..first {
        Transfer::new(teller, number).retry(store, first)?;
    }
    let mut random = Rng::with_seed(first);
    let mut unflushed = VecDeque::new();
    for number in first..first + count {
        let transfer = Transfer::new(teller, number);
        assert_eq!(read_order(store, teller, number)?, transfer.order.as_bytes());
        if declares_page(number) {
            declare_page(store, teller, number)?;
            tell(Promise::Declared.event(teller, number + 1));
        }
        let receipt = transfer.write(store)?;
        assert!(!receipt.duplicate, "the id of a lost transfer is remembered");
        assert_eq!(receipt.receipt(0).unwrap().queue_offset, number, "a part of a write");
        tell(Promise::Placed.event(teller, number + 1));

        let status = store.status();
        if receipt.status == PutStatus::Acknowledged {
            tell(Promise::Acknowledged.event(teller, number + 1));
            match status.flush_mode {
                FlushMode::Sync => tell(Promise::SurvivesPowerCut.event(teller, number + 1)),
                FlushMode::Async => tell(Promise::SurvivesKill.event(teller, number + 1)),
                _ => {}
            }
        }
        let credit = receipt.receipt(1).unwrap();
        unflushed.push_back(credit.log_offset + u64::from(credit.size));
        let flushed_count = unflushed.partition_point(|&end| end <= status.flushed);
        if flushed_count > 0 {
            unflushed.drain(..flushed_count);
            tell(Promise::SurvivesPowerCut.event(teller, number + 1 - unflushed.len() as u64));
        }

        match random.u8(..6) {
            0 => Transfer::new(teller, random.u64(..=number)).retry(store, number + 1)?,
            1 => look_over_shoulder(store, (teller + 1) % WORKERS)?,
            _ => {}
        }
    }
    Ok(())
}

/// Reads an order, and first sends it if it is not there. The sender repeats the order before it, which its id stops.
fn read_order(store: &Store, teller: u32, number: u64) -> Result<Vec<u8>> {
    let mut options = GetOptions::default().max_count(1);
    loop {
        if let Some(record) = store.get(ORDERS, teller, number, &options)?.iter().next() {
            return Ok(record.body().to_vec());
        }
        let numbers = number.saturating_sub(1)..number + ORDERS_AT_ONCE;
        let orders: Vec<_> = numbers.map(|number| body(teller, number, 0)).collect();
        let messages: Vec<_> = orders
            .iter()
            .map(|order| Message::new(ORDERS, order).queue(teller).dedup_id(order))
            .collect();
        let receipts = store.put_batch(&messages)?;
        assert!(number == 0 || receipts[0].duplicate, "an order was stored again");
        assert_eq!(receipts.last().unwrap().queue_offset, number + ORDERS_AT_ONCE - 1);
        options = options.wait(Duration::from_millis(100));
    }
}

fn declare_page(store: &Store, teller: u32, number: u64) -> Result<()> {
    store.set_topic(&page_topic(number), &TopicOptions::default().queues(DECLARED_QUEUES))?;
    store.create_group(&page_group(number))?;
    store.commit_offset(STATEMENTS, ORDERS, teller, number)?;
    store.flush_offsets()
}

/// Checks that the last debit of a teller at work does not show without its credit and its commit.
fn look_over_shoulder(store: &Store, teller: u32) -> Result<()> {
    let Some(number) = store.queue_range(DEBITS, teller)?.end.checked_sub(1) else {
        return Ok(());
    };
    let options = GetOptions::default().max_count(9999);
    if store.get(DEBITS, teller, number, &options)?.is_empty() {
        return Ok(());
    }
    let account = Transfer::new(teller, number).account;
    let mut from = 0;
    loop {
        let credits = store.get(&page_topic(number), account, from, &options)?;
        assert!(
            !credits.is_empty(),
            "a part of a write: a debit shows without its credit"
        );
        if credits.iter().any(|record| parse(record.body()) == (teller, number)) {
            break;
        }
        from = credits.next_offset();
    }
    assert!(store.committed_offset(TELLERS, ORDERS, teller)? > Some(number));
    Ok(())
}

/// Checks that each order below a teller's offset has one debit and one credit, and no other has any. Returns the offset.
pub fn audit(store: &Store, teller: u32, ledger: &Ledger) -> u64 {
    let done = store.committed_offset(TELLERS, ORDERS, teller).unwrap().unwrap_or(0);
    let orders = read_queue(store, ORDERS, teller, |record| parse(record.body()).1);
    assert!(orders.iter().copied().eq(0..orders.len() as u64), "orders: {orders:?}");
    assert!(done <= orders.len() as u64);

    let debits = bodies(store, DEBITS, teller);
    let mut credits = Vec::new();
    for queue in store.queues().unwrap() {
        if queue.topic.starts_with("credits-") {
            for credit in bodies(store, &queue.topic, queue.queue_id) {
                let (by, number) = parse(credit.as_bytes());
                if by == teller {
                    credits.push((number, queue.topic.clone(), queue.queue_id, credit));
                }
            }
        }
    }
    credits.sort();
    assert_eq!(
        (debits.len() as u64, credits.len() as u64),
        (done, done),
        "a part of a write: the debits and credits of teller {teller}, against its offset"
    );
    for (number, (debit, credit)) in (0..).zip(debits.into_iter().zip(credits)) {
        let transfer = Transfer::new(teller, number);
        assert_eq!(debit, transfer.debit);
        assert_eq!(credit, (number, page_topic(number), transfer.account, transfer.credit));
    }

    let declared = Promise::Declared.of(teller, ledger).max(done);
    let groups = store.groups().unwrap();
    let statement = store.committed_offset(STATEMENTS, ORDERS, teller).unwrap();
    assert!(statement <= Some(done), "an offset is ahead of earlier writes");
    for number in (0..declared).filter(|&number| declares_page(number)) {
        let topic = store.topic(&page_topic(number)).unwrap();
        assert_eq!(topic.map(|topic| topic.queues), Some(DECLARED_QUEUES), "at {number}");
        assert!(groups.contains(&page_group(number)), "at {number}: {groups:?}");
        assert!(statement >= Some(number), "at {number}: {statement:?}");
    }
    done
}
