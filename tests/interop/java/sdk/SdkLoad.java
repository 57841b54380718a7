import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/**
 * A steady load on the topics "normal" and "fifo", whatever happens to the brokers, and its history. Each topic has
 * one producer with several senders, and one consumer in the group of the topic's name. No client is ever restarted.
 * The program answers each line of input with its progress, and "finish" with the history.
 */
final class SdkLoad {
    private static final Duration INVISIBLE = Duration.ofSeconds(3);
    private static final int SENDERS = 3;
    /** One delivery in this many is not acknowledged, so that a fault finds some in flight. */
    private static final int IGNORED_EVERY = 50;
    /** The same for the FIFO topic, where each such delivery blocks its queue for the invisible time. */
    private static final int FIFO_IGNORED_EVERY = 700;
    private static final long PAUSE_AFTER_SEND_NS = 10_000_000;
    private static final long PAUSE_AFTER_FAILURE_NS = 50_000_000;
    private static final long DRAIN_MS = 60_000;
    private static volatile boolean finishing;

    private final String topic;
    private final boolean fifo;
    private final List<Thread> senders = new ArrayList<>();
    private final Queue<Map<String, Object>> sends = new ConcurrentLinkedQueue<>();
    private final Queue<Map<String, Object>> deliveries = new ConcurrentLinkedQueue<>();
    /** The bodies whose send was acknowledged, and those that the consumer has tried to acknowledge. */
    private final Set<String> sent = ConcurrentHashMap.newKeySet();
    private final Set<String> handled = ConcurrentHashMap.newKeySet();
    private final AtomicInteger failedSends = new AtomicInteger();
    private int deliveryCount;

    private SdkLoad(String topic) throws Exception {
        this.topic = topic;
        fifo = topic.equals("fifo");
        Producer producer = Sdk.producer(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        for (int n = 0; n < SENDERS; n++) {
            String sender = "sender" + n;
            senders.add(new Thread(() -> sendUntilFinished(producer, sender)));
        }
        senders.forEach(Thread::start);
        new Thread(() -> consumeForever(consumer)).start();
    }

    public static void main(String[] args) {
        try {
            run(List.of(new SdkLoad("normal"), new SdkLoad("fifo")));
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        System.exit(0);
    }

    private static void run(List<SdkLoad> loads) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null && !line.equals("finish"); line = input.readLine()) {
            Output.say("progress", loads.stream().flatMap(load -> load.progress().stream()).toArray());
        }
        finishing = true;
        for (SdkLoad load : loads) {
            load.drain();
        }
        // A message whose acknowledgement the broker has forgotten comes again within this time.
        Thread.sleep(INVISIBLE.toMillis() + 1000);
        Output.say("normal", loads.get(0).history(), "fifo", loads.get(1).history());
    }

    private List<Integer> progress() {
        return List.of(sent.size(), handled.size());
    }

    private Map<String, Object> history() {
        return Map.of("sends", sends, "deliveries", deliveries, "failed_sends", failedSends.get());
    }

    /** Waits for the last messages. One that never comes is left for the history's checker to name. */
    private void drain() throws Exception {
        for (Thread sender : senders) {
            sender.join();
        }
        long deadline = System.currentTimeMillis() + DRAIN_MS;
        while (!handled.containsAll(sent) && System.currentTimeMillis() < deadline) {
            Thread.sleep(20);
        }
    }

    /** Numbers its messages from 0, and repeats each until it is acknowledged. A FIFO sender is a message group. */
    private void sendUntilFinished(Producer producer, String sender) {
        int number = 0;
        while (!finishing) {
            String body = sender + " " + number;
            MessageBuilder message = Sdk.message(topic, body);
            try {
                producer.send((fifo ? message.setMessageGroup(sender) : message).build());
                sends.add(Map.of("sender", sender, "number", number, "at_ms", System.currentTimeMillis()));
                sent.add(body);
                number++;
                LockSupport.parkNanos(PAUSE_AFTER_SEND_NS);
            } catch (ClientException | RuntimeException failure) {
                failedSends.incrementAndGet();
                LockSupport.parkNanos(PAUSE_AFTER_FAILURE_NS);
            }
        }
    }

    /** One thread receives and acknowledges, so the history has the order in which the broker answered. */
    private void consumeForever(SimpleConsumer consumer) {
        while (true) {
            for (MessageView message : receive(consumer)) {
                // A FIFO consumer must not pass a message that may come again.
                if (!handle(consumer, (MessageViewImpl) message) && fifo) {
                    break;
                }
            }
        }
    }

    private static List<MessageView> receive(SimpleConsumer consumer) {
        try {
            return consumer.receive(16, INVISIBLE);
        } catch (ClientException | RuntimeException failure) {
            LockSupport.parkNanos(PAUSE_AFTER_FAILURE_NS);
            return List.of();
        }
    }

    /** Records the delivery, and returns whether its acknowledgement was answered with OK. */
    private boolean handle(SimpleConsumer consumer, MessageViewImpl message) {
        long now = System.currentTimeMillis();
        String body = Sdk.text(message);
        String[] senderAndNumber = body.split(" ");
        boolean ignored = ++deliveryCount % (fifo ? FIFO_IGNORED_EVERY : IGNORED_EVERY) == 0;
        boolean acknowledged = !ignored && acknowledge(consumer, message);
        deliveries.add(Map.of("sender", senderAndNumber[0], "number", Integer.parseInt(senderAndNumber[1]),
            "at_ms", now, "handle", message.getReceiptHandle(), "offset", message.getOffset(),
            "ignored", ignored, "acknowledged", acknowledged));
        if (!ignored) {
            handled.add(body);
        }
        return acknowledged;
    }

    private static boolean acknowledge(SimpleConsumer consumer, MessageView message) {
        try {
            consumer.ack(message);
            return true;
        } catch (ClientException | RuntimeException failure) {
            return false;
        }
    }
}
