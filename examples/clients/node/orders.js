// Sends a message to the topic "orders", and prints every message there that the group "node" has not had yet.
'use strict';

const { Producer, SimpleConsumer } = require('rocketmq-client-nodejs');

// The SDK's default logger prints an error when a producer shuts down.
const logger = { info() {}, warn: console.warn, error: console.error };
const options = { endpoints: '127.0.0.1:8081', namespace: '', logger };

async function send(body) {
  const producer = new Producer(options);
  await producer.startup();
  try {
    await producer.send({ topic: 'orders', body: Buffer.from(body) });
  } finally {
    await producer.shutdown();
  }
}

async function receive() {
  const subscriptions = new Map([['orders', '*']]);
  const consumer = new SimpleConsumer({ ...options, consumerGroup: 'node', subscriptions, awaitDuration: 2000 });
  await consumer.startup();
  try {
    let messages;
    do {
      // Up to 16 messages. Each comes again unless it is acknowledged within 30 seconds.
      messages = await consumer.receive(16, 30_000);
      for (const message of messages) {
        console.log(`received: ${message.body}`);
        await consumer.ack(message);
      }
    } while (messages.length > 0);
  } finally {
    await consumer.shutdown();
  }
}

async function main() {
  await send('paid in Node');
  await receive();
}

main();
