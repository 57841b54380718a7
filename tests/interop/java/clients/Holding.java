import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Scenarios: messages that the broker holds back. */
final class Holding {
    private Holding() {
    }

    /** It says itself how early it may come. */
    static Message held(String topic, String property, long value, long delayMs) {
        Message message = Clients.message(topic, property);
        MessageAccessor.putProperty(message, property, "" + value);
        message.putUserProperty("earliest", "" + (System.currentTimeMillis() + delayMs));
        return message;
    }

    /** Apache's broker rounds a due time down by up to a second, and the test allows it that. */
    static void noneEarly(Queue<MessageExt> received) {
        for (MessageExt message : received) {
            String earliest = message.getUserProperty("earliest");
            long early =
                earliest == null ? 0 : Long.parseLong(earliest) - Long.parseLong(message.getUserProperty("received"));
            if (early > Long.getLong("mayBeEarlyMs", 0)) {
                throw new AssertionError(Clients.text(message) + " came " + early + " ms early");
            }
        }
    }

    static void delays() throws Exception {
        DefaultMQProducer producer = Clients.fill("delays", List.of("now"));
        Queue<MessageExt> received = Clients.collect(Clients.consumer("delays", "delays", "*"));
        Clients.expect(received, List.of("now"));
        Clients.send(producer, held("delays", "DELAY", 2, 2000));
        Clients.send(producer, held("delays", "TIMER_DELAY_SEC", 2, 2000));
        Clients.send(producer, held("delays", "TIMER_DELAY_MS", 1500, 1500));
        Clients.send(producer, held("delays", "TIMER_DELIVER_MS", System.currentTimeMillis() + 2500, 2400));
        Clients.expect(received, List.of("now", "DELAY", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"));
        noneEarly(received);
    }

    /** A body is the outcome to give at once and, after a space, the one to give when asked. */
    static TransactionMQProducer transactions(Function<MessageExt, Boolean> answers) throws Exception {
        TransactionMQProducer producer = Clients.configured(new TransactionMQProducer("deciders", Clients.SIGNER));
        producer.setSendMsgTimeout(30_000);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.valueOf(Clients.text(message).split(" ")[0]);
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.valueOf(
                    answers.apply(message) ? Clients.text(message).split(" ")[1] : "UNKNOW");
            }
        });
        producer.start();
        return producer;
    }

    static void transaction() throws Exception {
        Clients.fill("deals", List.of("plain"));
        Queue<MessageExt> received = Clients.collect(Clients.consumer("deals", "deals", "*"));
        Queue<MessageExt> asked = new ConcurrentLinkedQueue<>();
        TransactionMQProducer producer = transactions(asked::add);
        List<String> bodies = List.of("ROLLBACK_MESSAGE ROLLBACK_MESSAGE", "UNKNOW ROLLBACK_MESSAGE",
            "COMMIT_MESSAGE COMMIT_MESSAGE", "UNKNOW COMMIT_MESSAGE");
        for (String body : bodies) {
            producer.sendMessageInTransaction(Clients.message("deals", body), null);
        }
        Clients.await("two checks", () ->
            Clients.sortedBodies(asked).containsAll(List.of(bodies.get(1), bodies.get(3))));
        Clients.same("deals", asked.peek().getTopic());
        List<String> committed = new ArrayList<>(List.of(bodies.get(2), bodies.get(3), "plain"));
        Clients.await("the commits", () -> Clients.sortedBodies(received).containsAll(committed));
        Clients.same(true, committed.containsAll(Clients.sortedBodies(received)));
    }
}
