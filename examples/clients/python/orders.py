"""Sends a message to the topic "orders", and prints every message there that the group "python" has not had yet."""

from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer


def send(configuration: ClientConfiguration, body: str) -> None:
    producer = Producer(configuration, ("orders",))
    producer.startup()
    try:
        message = Message()
        message.topic, message.body = "orders", body.encode()
        producer.send(message)
    finally:
        producer.shutdown()


def receive(configuration: ClientConfiguration) -> None:
    consumer = SimpleConsumer(configuration, "python", {"orders": FilterExpression()}, await_duration=2)
    consumer.startup()
    try:
        # Up to 16 messages. Each comes again unless it is acknowledged within 30 seconds.
        while messages := consumer.receive(16, 30):
            for message in messages:
                print("received:", message.body.decode())
                consumer.ack(message)
    finally:
        consumer.shutdown()


def main() -> None:
    configuration = ClientConfiguration("127.0.0.1:8081", Credentials())
    send(configuration, "paid in Python")
    receive(configuration)


if __name__ == "__main__":
    main()
