"""A team's service, which sends numbered messages to a topic and consumes them, until its input ends.

Its arguments are the topic, which also names the group, and a prefix for the bodies. It fails the body "poison" until
the file "mended" exists. It prints a line of JSON for each thing that happens.
"""

import itertools
import json
import os
import sys
import threading
import time

from scenarios import new_message, new_producer, simple_consumer, text

TOPIC, PREFIX = sys.argv[1:]
INVISIBLE_S = 1
PAUSE_S = 0.01
output = threading.Lock()
stopping = threading.Event()


def say(event, detail):
    with output:
        print(json.dumps({"event": event, "detail": detail}), flush=True)


def repeat(step):
    while not stopping.wait(PAUSE_S):
        try:
            step()
        except Exception as error:  # noqa: BLE001
            say("failed", str(error))
            time.sleep(0.2)


def main():
    producer = new_producer(TOPIC)
    consumer = simple_consumer(TOPIC)
    numbers = itertools.count()

    def send():
        body = f"{PREFIX}-{next(numbers)}"
        producer.send(new_message(TOPIC, body))
        say("sent", body)

    def consume():
        for message in consumer.receive(32, INVISIBLE_S):
            if text(message) != "poison" or os.path.exists("mended"):
                say("consumed", text(message))
                consumer.ack(message)

    for step in (send, consume):
        threading.Thread(target=repeat, args=(step,), daemon=True).start()
    sys.stdin.read()
    stopping.set()
    with output:
        os._exit(0)


main()
