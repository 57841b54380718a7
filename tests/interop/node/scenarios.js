// Scenarios for the Node SDK with its default settings, as in java/sdk/SdkScenarios.java.
// Runs the scenarios named as arguments, all at once, and says which have passed.
'use strict';

const { deepStrictEqual: same, match, ok, rejects } = require('node:assert');
const { randomBytes } = require('node:crypto');
const { setTimeout: sleep } = require('node:timers/promises');
const {
  ConsumeResult, FilterExpression, LitePushConsumerImpl, Producer, PushConsumer, SimpleConsumer,
} = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');

// Whether the server is Apache's proxy.
const APACHE = 'APACHE' in process.env;
const PATIENCE_MS = 60_000;
// Invisible times: one that a scenario waits out, and one that outlasts every scenario.
const SHORT_MS = 5000;
const LONG_MS = 300_000;

// The key is NAME:SECRET, or empty.
function options(key = process.env.ACCESS_KEY) {
  const [accessKey, accessSecret] = key ? key.split(':') : [];
  const sessionCredentials = key ? { accessKey, accessSecret } : undefined;
  return { endpoints: process.env.ENDPOINTS, namespace: '', sessionCredentials };
}

async function started(client) {
  await client.startup();
  return client;
}

function newProducer(topic, checker) {
  return started(new Producer({ ...options(), topic, checker }));
}

function simpleConsumer(topic, filter = '*', consumerGroup = topic) {
  return started(new SimpleConsumer({ ...options(), consumerGroup, subscriptions: new Map([[topic, filter]]) }));
}

// Returns the list that the deliveries are added to. Those that have the body `failing` fail.
async function pushConsumer(topic, { filter = '*', failing }) {
  const received = [];
  const consume = delivery => {
    received.push(delivery);
    return text(delivery) === failing ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
  };
  const subscriptions = new Map([[topic, filter]]);
  await started(new PushConsumer({ ...options(), consumerGroup: topic, subscriptions, messageListener: { consume } }));
  return received;
}

const message = (topic, body, fields) => ({ topic, body: Buffer.from(body), ...fields });
const text = delivery => delivery.body.toString();
const sortedBodies = deliveries => deliveries.map(text).sort();
const hasAll = (found, wanted) => wanted.every(item => found.includes(item));

async function waitFor(what, holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!await holds()) {
    ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await sleep(20);
  }
}

// Receives at least this many messages, and acknowledges none.
async function receive(consumer, count, invisibleMs, batch = 32) {
  const received = [];
  await waitFor(`${count} messages`, async () => {
    received.push(...await consumer.receive(batch, invisibleMs));
    return received.length >= count;
  });
  return received;
}

// Receives at least this many messages, and acknowledges them.
async function take(consumer, count) {
  const received = await receive(consumer, count, LONG_MS);
  await Promise.all(received.map(delivery => consumer.ack(delivery)));
  return received;
}

async function deadLetters(group) {
  return sortedBodies(await take(await simpleConsumer(`%DLQ%${group}`, '*', `${group}-dead`), 1));
}

function notBefore(earliestMs) {
  const early = earliestMs - Date.now();
  ok(early <= 0, `it came ${early} ms early`);
}

async function sendInGroups(topic) {
  const producer = await newProducer(topic);
  for (let n = 0; n < 4; n++) {
    for (const messageGroup of ['a', 'b']) {
      await producer.send(message(topic, messageGroup + n, { messageGroup }));
    }
  }
}

function inGroup(group, deliveries) {
  return deliveries.filter(delivery => delivery.messageGroup === group).map(text).join(' ');
}

// Each body is the message's tag and its property "price".
async function sendPriced(topic, bodies) {
  const producer = await newProducer(topic);
  for (const body of bodies) {
    const [tag, price] = body.split(' ');
    await producer.send(message(topic, body, { tag, properties: new Map([['price', price]]) }));
  }
}

const scenarios = {
  async normal(topic) {
    const properties = new Map([['city', 'Zürich']]);
    const sent = message(topic, randomBytes(300_000), { tag: 'red', keys: ['k1', 'k2'], properties });
    const receipt = await (await newProducer(topic)).send(sent);
    const [delivery] = await take(await simpleConsumer(topic), 1);
    ok(!delivery.corrupted);
    same(delivery.messageId, receipt.messageId);
    same(delivery.topic, topic);
    ok(delivery.body.equals(sent.body));
    same(delivery.tag, 'red');
    same(delivery.keys, ['k1', 'k2']);
    same(delivery.properties, properties);
    same(delivery.deliveryAttempt, 1);
  },

  async asyncSends(topic) {
    const producer = await newProducer(topic);
    const receipts = await Promise.all(Array.from({ length: 40 }, (_, n) => producer.send(message(topic, `m${n}`))));
    const ids = items => items.map(item => item.messageId).sort();
    same(ids(await take(await simpleConsumer(topic), 40)), ids(receipts));
  },

  async fifoSimple(topic) {
    await sendInGroups(topic);
    const consumer = await simpleConsumer(topic);
    const received = [];
    while (received.length < 9) {
      const [delivery] = await receive(consumer, 1, SHORT_MS, 1);
      received.push(delivery);
      if (text(delivery) !== 'a1' || delivery.deliveryAttempt > 1) {
        await consumer.ack(delivery);
      }
    }
    same(inGroup('a', received), 'a0 a1 a1 a2 a3');
    same(inGroup('b', received), 'b0 b1 b2 b3');
  },

  async fifoPush(topic) {
    const received = await pushConsumer(topic, { failing: 'a1' });
    await sendInGroups(topic);
    await waitFor('the last messages', () => hasAll(sortedBodies(received), ['a3', 'b3']));
    // This SDK ignores a customized backoff, which Apache's proxy sends, and then makes only one attempt.
    match(inGroup('a', received), /^a0 a1 (a1 )?a2 a3$/);
    same(inGroup('b', received), 'b0 b1 b2 b3');
    same(await deadLetters(topic), ['a1']);
  },

  async delayed(topic) {
    const [producer, consumer] = [await newProducer(topic), await simpleConsumer(topic)];
    const due = Date.now() + 4000;
    await producer.send(message(topic, 'later', { deliveryTimestamp: new Date(due) }));
    const [delivery] = await receive(consumer, 1, LONG_MS);
    // Apache's broker rounds a due time down by up to a second.
    notBefore(APACHE ? due - 1000 : due);
    same(delivery.deliveryTimestamp, new Date(due));
  },

  async priority(topic) {
    const producer = await newProducer(topic);
    for (const priority of [1, 3, 2, 3, 1]) {
      await producer.send(message(topic, `p${priority}`, { priority }));
    }
    const received = await receive(await simpleConsumer(topic), 5, LONG_MS, 1);
    same(received.map(delivery => delivery.priority), [3, 3, 2, 1, 1]);
  },

  async transactions(topic) {
    const { COMMIT, ROLLBACK, TRANSACTION_RESOLUTION_UNSPECIFIED } = TransactionResolution;
    const answers = { 'commit when asked': COMMIT, 'undo when asked': ROLLBACK };
    const asked = [];
    const producer = await newProducer(topic, {
      async check(delivery) {
        asked.push(text(delivery));
        return answers[text(delivery)] ?? TRANSACTION_RESOLUTION_UNSPECIFIED;
      },
    });
    const begin = async body => {
      const transaction = producer.beginTransaction();
      await producer.send(message(topic, body), transaction);
      return transaction;
    };
    await (await begin('undo')).rollback();
    await begin('undo when asked');
    await begin('commit when asked');
    await waitFor('two checks', () => hasAll(asked, Object.keys(answers)));
    await (await begin('commit')).commit();
    const consumer = await simpleConsumer(topic);
    const committed = ['commit', 'commit when asked'];
    const received = [];
    await waitFor('the commits', async () => {
      received.push(...sortedBodies(await take(consumer, 1)));
      return hasAll(received, committed);
    });
    // Apache's broker can ask again before it has recorded an answer, and commits each answer.
    same((APACHE ? [...new Set(received)] : received).sort(), committed);
  },

  async redelivery(topic) {
    const [producer, consumer] = [await newProducer(topic), await simpleConsumer(topic)];
    await producer.send(message(topic, 'acknowledged'));
    const [acknowledged] = await receive(consumer, 1, SHORT_MS);
    await consumer.ack(acknowledged);
    const ignored = await producer.send(message(topic, 'ignored'));
    const hiddenUntil = Date.now() + SHORT_MS;
    const [first] = await receive(consumer, 1, SHORT_MS);
    same(first.deliveryAttempt, 1);
    const again = await take(consumer, 1);
    notBefore(hiddenUntil);
    same(sortedBodies(again), ['ignored']);
    same([again[0].messageId, again[0].topic, again[0].deliveryAttempt], [ignored.messageId, topic, 2]);
  },

  async changeInvisible(topic) {
    const [producer, consumer] = [await newProducer(topic), await simpleConsumer(topic)];
    await producer.send(message(topic, 'extended'));
    const [extended] = await receive(consumer, 1, SHORT_MS);
    await consumer.changeInvisibleDuration(extended, LONG_MS);
    await producer.send(message(topic, 'acknowledged by its new handle'));
    const [acknowledged] = await receive(consumer, 1, LONG_MS);
    await consumer.changeInvisibleDuration(acknowledged, SHORT_MS);
    await consumer.ack(acknowledged);
    await producer.send(message(topic, 'shortened'));
    const [shortened] = await receive(consumer, 1, LONG_MS);
    const hiddenUntil = Date.now() + SHORT_MS;
    await consumer.changeInvisibleDuration(shortened, SHORT_MS);
    same(sortedBodies(await take(consumer, 1)), ['shortened']);
    notBefore(hiddenUntil);
  },

  async pushRetries(topic) {
    const received = await pushConsumer(topic, { failing: 'poison' });
    const producer = await newProducer(topic);
    await producer.send(message(topic, 'fine'));
    await producer.send(message(topic, 'poison'));
    await waitFor('three deliveries', () => received.length >= 3);
    same(await deadLetters(topic), ['poison']);
    const attempts = received.map(delivery => `${text(delivery)} ${delivery.deliveryAttempt}`);
    same(attempts.sort(), ['fine 1', 'poison 1', 'poison 2']);
  },

  async tagFilter(topic) {
    const received = await pushConsumer(topic, { filter: 'eu || Aa' });
    // "BB" has the hash of "Aa".
    await sendPriced(topic, ['us 1', 'BB 1', 'Aa 1', 'eu 1']);
    await waitFor('two messages', () => received.length >= 2);
    same(sortedBodies(received), ['Aa 1', 'eu 1']);
  },

  async sqlFilter(topic) {
    await sendPriced(topic, ['eu 5', 'us 9', 'eu free', 'eu 6', 'uk 10']);
    const filter = new FilterExpression("price > 5 AND TAGS IN ('eu', 'uk')", FilterType.SQL);
    same(sortedBodies(await take(await simpleConsumer(topic, filter), 2)), ['eu 6', 'uk 10']);
  },

  async recall(topic) {
    const [producer, consumer] = [await newProducer(topic), await simpleConsumer(topic)];
    const due = Date.now() + 6000;
    const recalled = await producer.send(message(topic, 'recalled', { deliveryTimestamp: new Date(due) }));
    same((await producer.recallMessage(topic, recalled.recallHandle)).messageId, recalled.messageId);
    await producer.send(message(topic, 'kept', { deliveryTimestamp: new Date(due + 2000) }));
    same(sortedBodies(await take(consumer, 1)), ['kept']);
  },

  // The topic's declared type is FIFO.
  async wrongType(topic) {
    const producer = await newProducer(topic);
    await rejects(producer.send(message(topic, 'normal')), /message type/);
    await producer.send(message(topic, 'in order', { messageGroup: 'a' }));
  },

  async liteTopics(topic) {
    const messageListener = { consume: () => ConsumeResult.SUCCESS };
    const settings = { ...options(), consumerGroup: topic, bindTopic: topic, messageListener };
    const consumer = new LitePushConsumerImpl(settings);
    await rejects(async () => (await started(consumer)).subscribeLite('room'), /lite topics/);
  },

  async wrongKey(topic) {
    for (const key of ['app:wrong', 'stranger:app-secret', '']) {
      await rejects(async () => (await started(new Producer(options(key)))).send(message(topic, 'refused')), /40100/);
    }
  },
};

async function passes(name) {
  // This SDK waits without end for the answer to its settings.
  const timeout = sleep(2 * PATIENCE_MS).then(() => Promise.reject(new Error('it never ended')));
  try {
    await Promise.race([scenarios[name](`node-${name}`), timeout]);
    return true;
  } catch (failure) {
    console.error(`${name} failed:`, failure);
    return false;
  }
}

async function main(names) {
  const outcomes = await Promise.all(names.map(passes));
  const passed = names.filter((_, n) => outcomes[n]);
  console.log(`@${JSON.stringify({ [passed.length === names.length ? 'passed' : 'error']: passed })}`);
  process.exit(0);
}

main(process.argv.slice(2));
