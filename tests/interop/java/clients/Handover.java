import java.util.List;
import java.util.Queue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Scenarios for brokers that take turns on one directory. Turn n, from -Dturn, has ten messages of its own. */
@SuppressWarnings("deprecation")
final class Handover {
    private static final int TURN = Integer.getInteger("turn", 0);
    private static final long DELAY_MS = 10_000;

    private Handover() {
    }

    /** The topic's group gets exactly these messages, and its offsets are stored. */
    static void consume(String topic, int from, int to) throws Exception {
        DefaultMQPushConsumer consumer = Clients.consumer(topic, topic, "*");
        Clients.expect(Clients.collect(consumer), Clients.numbered(from, to));
        var observer =
            Clients.configured(new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(topic, Clients.SIGNER));
        observer.start();
        // What a client commits as it shuts down goes one way, and may be lost.
        for (MessageQueue queue : observer.fetchSubscribeMessageQueues(topic)) {
            Clients.await("stored offsets", () -> {
                consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
                return Math.max(0, observer.fetchConsumeOffset(queue, true)) == observer.maxOffset(queue);
            });
        }
        consumer.shutdown();
        observer.shutdown();
    }

    /** Consumes what the last turn left, and leaves as much. */
    static void goOn() throws Exception {
        if (TURN == 0) {
            Clients.fill("relay", Clients.numbered(0, 10));
        }
        consume("relay", 10 * TURN, 10 * TURN + 10);
        Clients.fill("relay", Clients.numbered(10 * TURN + 10, 10 * TURN + 20));
    }

    /** Level 5 must be the same delay. */
    static void leaveHeld() throws Exception {
        String topic = "held" + TURN;
        DefaultMQProducer producer = Clients.fill(topic, List.of("plain"));
        Clients.send(producer, Holding.held(topic, "TIMER_DELAY_SEC", 1, 1000));
        Clients.expect(Clients.collect(Clients.consumer("first" + TURN, topic, "*")),
            List.of("plain", "TIMER_DELAY_SEC"));
        Holding.transactions(message ->
            false).sendMessageInTransaction(Clients.message(topic, "UNKNOW COMMIT_MESSAGE"), null);
        Clients.send(producer, Holding.held(topic, "DELAY", 5, DELAY_MS));
        Clients.send(producer, Holding.held(topic, "TIMER_DELAY_MS", DELAY_MS, DELAY_MS));
    }

    static void takeHeld() throws Exception {
        String topic = "held" + (TURN - 1);
        Queue<MessageExt> received = Clients.collect(Clients.consumer(topic, topic, "*"));
        // With a message sent, the producer knows of the broker, and the broker of the producer.
        var producer = Holding.transactions(message -> message.getTopic().equals(topic));
        producer.sendMessageInTransaction(Clients.message(topic, "ROLLBACK_MESSAGE ROLLBACK_MESSAGE"), null);
        List<String> all = List.of("plain", "TIMER_DELAY_SEC", "UNKNOW COMMIT_MESSAGE", "DELAY", "TIMER_DELAY_MS");
        Clients.await("the held messages", () -> Clients.sortedBodies(received).containsAll(all));
        Holding.noneEarly(received);
        producer.shutdown();
        // Apache's broker does not know which timers ours has delivered.
        if (Boolean.getBoolean("exactlyOnce")) {
            Clients.expect(received, all);
        }
    }
}
