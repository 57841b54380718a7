import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/** Unmodified clients, each with connections of its own, and waiting for what they do. */
final class Clients {
    /** From -Dkey=NAME:SECRET. */
    static final RPCHook SIGNER = signer(System.getProperty("key"));
    private static final AtomicInteger COUNT = new AtomicInteger();
    private static final long PATIENCE_MS = 90_000;

    private Clients() {
    }

    static RPCHook signer(String key) {
        return key == null ? null : new AclClientRPCHook(new SessionCredentials(key.split(":")[0], key.split(":")[1]));
    }

    static <T extends ClientConfig> T configured(T client) {
        client.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        client.setInstanceName(ProcessHandle.current().pid() + "-" + COUNT.incrementAndGet());
        // Apache's servers learn of a topic only with its first message.
        client.setPollNameServerInterval(Integer.getInteger("routeInterval", 30_000));
        client.setHeartbeatBrokerInterval(Integer.getInteger("heartbeatInterval", 30_000));
        return client;
    }

    static DefaultMQProducer producer() throws Exception {
        DefaultMQProducer producer = configured(new DefaultMQProducer("producers", SIGNER));
        producer.setSendMsgTimeout(30_000);
        producer.start();
        return producer;
    }

    static DefaultMQPushConsumer consumer(String group, String topic, String tags) throws Exception {
        DefaultMQPushConsumer consumer =
            configured(new DefaultMQPushConsumer(group, SIGNER, new AllocateMessageQueueAveragely()));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.subscribe(topic, tags);
        return consumer;
    }

    /** Starts the consumer. Each message notes when it came, in its property "received". */
    static Queue<MessageExt> collect(DefaultMQPushConsumer consumer) throws Exception {
        Queue<MessageExt> received = new ConcurrentLinkedQueue<>();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> message.putUserProperty("received", "" + System.currentTimeMillis()));
            received.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return received;
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
    }

    static String text(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    static List<String> numbered(int from, int to) {
        return IntStream.range(from, to).mapToObj(n -> "m" + n).collect(Collectors.toList());
    }

    static SendResult send(DefaultMQProducer producer, Message message) throws Exception {
        SendResult result = producer.send(message);
        same(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sends the first messages of a topic, and waits until it has a route. */
    static DefaultMQProducer fill(String topic, List<String> bodies) throws Exception {
        DefaultMQProducer producer = producer();
        for (String body : bodies) {
            send(producer, message(topic, body));
        }
        await("a route for " + topic, () -> !producer.fetchPublishMessageQueues(topic).isEmpty());
        return producer;
    }

    static List<String> sortedBodies(Collection<? extends Message> messages) {
        return messages.stream().map(Clients::text).sorted().collect(Collectors.toList());
    }

    /** Exactly these come, each once. */
    static void expect(Collection<MessageExt> received, Collection<String> bodies) throws Exception {
        await(bodies.size() + " messages", () -> received.size() >= bodies.size());
        List<String> sorted = new ArrayList<>(bodies);
        sorted.sort(null);
        same(sorted, sortedBodies(received));
    }

    static void await(String what, Callable<Boolean> holds) throws Exception {
        long deadline = System.currentTimeMillis() + PATIENCE_MS;
        Exception last = null;
        while (System.currentTimeMillis() < deadline) {
            try {
                if (holds.call()) {
                    return;
                }
            } catch (Exception failure) {
                last = failure;
            }
            Thread.sleep(20);
        }
        throw new AssertionError("gave up waiting for " + what, last);
    }

    static void same(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(String.format("expected %.500s, found %.500s", expected, actual));
        }
    }

    /** The work fails, and it or a cause says so in these words. */
    static void refused(String words, Callable<?> work) {
        try {
            work.call();
        } catch (Exception failure) {
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                if (String.valueOf(cause.getMessage()).contains(words)) {
                    return;
                }
            }
            throw new AssertionError("expected " + words, failure);
        }
        throw new AssertionError("it was not refused with " + words);
    }
}
