"""Scenarios for the Python SDK with its default settings, as in java/sdk/SdkScenarios.java.

Runs the scenarios named as arguments, all at once, and says which have passed.
"""

import functools
import io
import json
import logging
import os
import random
import re
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    LitePushConsumer,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.log import logger

# Whether the server is Apache's proxy.
APACHE = "APACHE" in os.environ
KEY = os.environ.get("ACCESS_KEY", ":")
PATIENCE_S = 60
# Invisible times in seconds: one that a scenario waits out, and one that outlasts every scenario.
SHORT = 5
LONG = 300


def configuration(key=KEY):
    return ClientConfiguration(os.environ["ENDPOINTS"], Credentials(*key.split(":")))


def started(client):
    client.startup()
    # This SDK does not wait for the answer to its settings. Apache's proxy fails a receive that overtakes them.
    if APACHE and isinstance(client, SimpleConsumer):
        assert client._init_settings_event.wait(PATIENCE_S)
    return client


def new_producer(topic, checker=None):
    return started(Producer(configuration(), (topic,), checker=checker))


def simple_consumer(topic, expression=None, group=None):
    return started(SimpleConsumer(configuration(), group or topic, {topic: expression or FilterExpression()}))


class Recorder(MessageListener):
    """Notes each delivery, and fails those that have the body `failing`."""

    def __init__(self, failing=None):
        self.failing = failing
        self.received = []

    def consume(self, message):
        self.received.append(message)
        return ConsumeResult.FAILURE if text(message) == self.failing else ConsumeResult.SUCCESS


def push_consumer(topic, expression=None, failing=None):
    """Returns the list that the deliveries are added to."""
    recorder = Recorder(failing)
    started(PushConsumer(configuration(), topic, recorder, {topic: expression or FilterExpression()}))
    return recorder.received


def new_message(topic, body, **fields):
    message = Message()
    message.topic = topic
    message.body = body.encode() if isinstance(body, str) else body
    for name, value in fields.items():
        setattr(message, name, value)
    return message


def text(message):
    return message.body.decode()


def sorted_bodies(messages):
    return sorted(map(text, messages))


def until(what, holds):
    """Yields, for a loop's body to make progress, until the condition holds."""
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        yield


def wait_for(what, holds):
    for _ in until(what, holds):
        time.sleep(0.02)


def receive(consumer, count, invisible, batch=32):
    """Receives at least this many messages, and acknowledges none."""
    received = []
    for _ in until(f"{count} messages", lambda: len(received) >= count):
        received.extend(consumer.receive(batch, invisible))
    return received


def take(consumer, count):
    """Receives at least this many messages, and acknowledges them."""
    received = receive(consumer, count, LONG)
    for message in received:
        consumer.ack(message)
    return received


def dead_letters(group):
    return sorted_bodies(take(simple_consumer(f"%DLQ%{group}", group=f"{group}-dead"), 1))


def same(expected, actual):
    assert expected == actual, f"expected {expected!r:.500}, found {actual!r:.500}"


def not_before(earliest):
    early = earliest - time.time()
    assert early <= 0, f"it came {early} s early"


def refused(words, work):
    try:
        work()
    except Exception as failure:
        assert words in str(failure), f"expected {words}"
    else:
        raise AssertionError(f"it was not refused with {words}")


def normal(topic):
    sent = new_message(topic, random.randbytes(300_000), tag="red")
    # Each assignment adds a key.
    sent.keys = "k1"
    sent.keys = "k2"
    sent.add_property("city", "Zürich")
    receipt = new_producer(topic).send(sent)
    [message] = take(simple_consumer(topic), 1)
    same(False, message.corrupted)
    same(receipt.message_id, message.message_id)
    same(topic, message.topic)
    same(sent.body, message.body)
    same("red", message.tag)
    same({"k1", "k2"}, message.keys)
    same({"city": "Zürich"}, message.properties)
    same(1, message.delivery_attempt)


def async_sends(topic):
    producer = new_producer(topic)
    sends = [producer.send_async(new_message(topic, f"m{n}")) for n in range(40)]
    sent = {send.result(PATIENCE_S).message_id for send in sends}
    same(sent, {message.message_id for message in take(simple_consumer(topic), 40)})


def send_in_groups(topic):
    producer = new_producer(topic)
    for n in range(4):
        for group in "ab":
            producer.send(new_message(topic, f"{group}{n}", message_group=group))


def in_group(group, messages):
    return " ".join(text(message) for message in messages if message.message_group == group)


def fifo_simple(topic):
    send_in_groups(topic)
    consumer = simple_consumer(topic)
    received = []
    while len(received) < 9:
        [message] = receive(consumer, 1, SHORT, batch=1)
        received.append(message)
        if text(message) != "a1" or message.delivery_attempt > 1:
            consumer.ack(message)
    same("a0 a1 a1 a2 a3", in_group("a", received))
    same("b0 b1 b2 b3", in_group("b", received))


def fifo_push(topic):
    received = push_consumer(topic, failing="a1")
    send_in_groups(topic)
    wait_for("the last messages", lambda: {"a3", "b3"} <= set(sorted_bodies(received)))
    same("a0 a1 a1 a2 a3", in_group("a", received))
    same("b0 b1 b2 b3", in_group("b", received))
    same(["a1"], dead_letters(topic))


def delayed(topic):
    producer, consumer = new_producer(topic), simple_consumer(topic)
    due = int(time.time()) + 5
    producer.send(new_message(topic, "later", delivery_timestamp=due))
    [message] = receive(consumer, 1, LONG)
    # Apache's broker rounds a due time down by up to a second.
    not_before(due - 1 if APACHE else due)
    same(due * 1000, message.delivery_timestamp)


def priority(topic):
    producer = new_producer(topic)
    for level in (1, 3, 2, 3, 1):
        producer.send(new_message(topic, f"p{level}", priority=level))
    same([3, 3, 2, 1, 1], [message.priority for message in receive(simple_consumer(topic), 5, LONG, batch=1)])


def transactions(topic):
    answers = {"commit when asked": TransactionResolution.COMMIT, "undo when asked": TransactionResolution.ROLLBACK}
    asked = set()

    class Checker(TransactionChecker):
        def check(self, message):
            asked.add(text(message))
            return answers.get(text(message), TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED)

    producer = new_producer(topic, Checker())

    def begin(body):
        transaction = producer.begin_transaction()
        producer.send(new_message(topic, body), transaction)
        return transaction

    begin("undo").rollback()
    begin("undo when asked")
    begin("commit when asked")
    wait_for("two checks", lambda: asked >= answers.keys())
    begin("commit").commit()
    consumer = simple_consumer(topic)
    committed, received = {"commit", "commit when asked"}, []
    for _ in until("the commits", lambda: committed <= set(received)):
        received.extend(sorted_bodies(take(consumer, 1)))
    # Apache's broker can ask again before it has recorded an answer, and commits each answer.
    same(sorted(committed), sorted(set(received) if APACHE else received))


def redelivery(topic):
    producer, consumer = new_producer(topic), simple_consumer(topic)
    producer.send(new_message(topic, "acknowledged"))
    consumer.ack(receive(consumer, 1, SHORT)[0])
    ignored = producer.send(new_message(topic, "ignored"))
    hidden_until = int(time.time() * 1000) / 1000 + SHORT
    same(1, receive(consumer, 1, SHORT)[0].delivery_attempt)
    again = take(consumer, 1)
    not_before(hidden_until)
    same(["ignored"], sorted_bodies(again))
    same((ignored.message_id, topic, 2), (again[0].message_id, again[0].topic, again[0].delivery_attempt))


def change_invisible(topic):
    producer, consumer = new_producer(topic), simple_consumer(topic)
    producer.send(new_message(topic, "extended"))
    consumer.change_invisible_duration(receive(consumer, 1, SHORT)[0], LONG)
    producer.send(new_message(topic, "acknowledged by its new handle"))
    [acknowledged] = receive(consumer, 1, LONG)
    consumer.change_invisible_duration(acknowledged, SHORT)
    consumer.ack(acknowledged)
    producer.send(new_message(topic, "shortened"))
    [shortened] = receive(consumer, 1, LONG)
    hidden_until = int(time.time() * 1000) / 1000 + SHORT
    consumer.change_invisible_duration(shortened, SHORT)
    same(["shortened"], sorted_bodies(take(consumer, 1)))
    not_before(hidden_until)


def push_retries(topic):
    received = push_consumer(topic, failing="poison")
    producer = new_producer(topic)
    producer.send(new_message(topic, "fine"))
    producer.send(new_message(topic, "poison"))
    wait_for("three deliveries", lambda: len(received) >= 3)
    same(["poison"], dead_letters(topic))
    attempts = sorted((text(message), message.delivery_attempt) for message in received)
    same([("fine", 1), ("poison", 1), ("poison", 2)], attempts)


def send_priced(topic, *bodies):
    """Each body is the message's tag and its property "price"."""
    producer = new_producer(topic)
    for body in bodies:
        tag, price = body.split()
        message = new_message(topic, body, tag=tag)
        message.add_property("price", price)
        producer.send(message)


def tag_filter(topic):
    received = push_consumer(topic, FilterExpression("eu || Aa"))
    # "BB" has the hash of "Aa".
    send_priced(topic, "us 1", "BB 1", "Aa 1", "eu 1")
    wait_for("two messages", lambda: len(received) >= 2)
    same(["Aa 1", "eu 1"], sorted_bodies(received))


def sql_filter(topic):
    send_priced(topic, "eu 5", "us 9", "eu free", "eu 6", "uk 10")
    consumer = simple_consumer(topic, FilterExpression("price > 5 AND TAGS IN ('eu', 'uk')", FilterType.SQL))
    same(["eu 6", "uk 10"], sorted_bodies(take(consumer, 2)))


def recall(topic):
    producer, consumer = new_producer(topic), simple_consumer(topic)
    due = int(time.time()) + 7
    recalled = producer.send(new_message(topic, "recalled", delivery_timestamp=due))
    same(recalled.message_id, producer.recall_message(topic, recalled.recall_handle))
    producer.send(new_message(topic, "kept", delivery_timestamp=due + 2))
    same(["kept"], sorted_bodies(take(consumer, 1)))


def wrong_type(topic):
    """The topic's declared type is FIFO."""
    producer = new_producer(topic)
    refused("message type", lambda: producer.send(new_message(topic, "normal")))
    producer.send(new_message(topic, "in order", message_group="a"))


def lite_topics(topic):
    refused(
        "lite topics",
        lambda: started(LitePushConsumer(configuration(), topic, topic, Recorder())).subscribe_lite("room"),
    )


def wrong_key(topic):
    # When a route is refused, this SDK gives the status only in its log.
    log = io.StringIO()
    logger.addHandler(logging.StreamHandler(log))
    for key in ("app:wrong", "stranger:app-secret", ":"):
        start = log.tell()
        producer = started(Producer(configuration(key)))
        refused("failed to fetch topic", functools.partial(producer.send, new_message(topic, "refused")))
        assert "40100" in log.getvalue()[start:], log.getvalue()[start:]


def passes(name):
    scenario = globals()[re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)]
    try:
        scenario(f"python-{name}")
    except Exception:
        print(f"{name} failed: {traceback.format_exc()}", file=sys.stderr, flush=True)
        return False
    return True


def main(names):
    outcomes = ThreadPoolExecutor(len(names)).map(passes, names)
    passed = [name for name, has_passed in zip(names, outcomes, strict=True) if has_passed]
    print("@" + json.dumps({"passed" if passed == names else "error": passed}), flush=True)
    # The clients' threads would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
