import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * A steady load on topic "load", whatever happens to the brokers, and its history. Each queue has a producer, which
 * numbers its messages, and a reader; a push consumer takes them all. It answers each line of input with the number
 * of acknowledgements, and "finish" with the history. With -Dheld=true it sends held messages of every kind too.
 */
@SuppressWarnings("deprecation")
final class Load {
    private static final int TIMEOUT_MS = 1500;
    private static final String PADDING = " " + "x".repeat(200);
    /** Broker, queue id, queue offset and number. */
    private static final Queue<List<Object>> ACKNOWLEDGED = new ConcurrentLinkedQueue<>();
    private static final Queue<List<Object>> READ = new ConcurrentLinkedQueue<>();
    private static final Set<Long> CONSUMED = ConcurrentHashMap.newKeySet();
    private static final Set<Long> HELD = ConcurrentHashMap.newKeySet();
    private static final AtomicLong NEXT = new AtomicLong();
    private static volatile boolean finishing;

    private Load() {
    }

    public static void main(String[] args) throws Exception {
        DefaultMQProducer producer = Clients.producer();
        Clients.await("the queues", () ->
            producer.fetchPublishMessageQueues("load").size() == Integer.parseInt(args[0]));
        var reader = Clients.configured(new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer("readers"));
        reader.setConsumerPullTimeoutMillis(TIMEOUT_MS);
        reader.start();
        DefaultMQPushConsumer consumer = Clients.consumer("load", "load", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> CONSUMED.add(number(message)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        List<Thread> producers = new ArrayList<>();
        for (MessageQueue queue : producer.fetchPublishMessageQueues("load")) {
            producers.add(repeat(() -> !finishing && send(producer, queue)));
            AtomicLong next = new AtomicLong();
            repeat(() -> note(queue, reader.pull(queue, "*", next.get(), 32), next));
        }
        if (Boolean.getBoolean("held")) {
            TransactionMQProducer holder = committer();
            producers.add(repeat(() -> !finishing && hold(holder)));
        }
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        while (!"finish".equals(input.readLine())) {
            Output.say("acknowledged", ACKNOWLEDGED.size());
        }
        finishing = true;
        for (Thread thread : producers) {
            thread.join();
        }
        Clients.await("every acknowledged message to be consumed",
            () -> ACKNOWLEDGED.stream().allMatch(entry -> CONSUMED.contains((Long) entry.get(3))));
        Clients.await("every held message to be consumed", () -> CONSUMED.containsAll(HELD));
        Clients.same(Boolean.getBoolean("held"), !HELD.isEmpty());
        Output.say("acknowledged", ACKNOWLEDGED, "read", new ArrayList<>(READ), "consumed", new ArrayList<>(CONSUMED));
        System.exit(0);
    }

    private static boolean send(DefaultMQProducer producer, MessageQueue queue) throws Exception {
        long number = NEXT.getAndIncrement();
        SendResult result = producer.send(Clients.message("load", number + PADDING), queue, TIMEOUT_MS);
        if (result.getSendStatus() == SendStatus.SEND_OK) {
            ACKNOWLEDGED.add(List.of(queue.getBrokerName(), queue.getQueueId(), result.getQueueOffset(), number));
        }
        return true;
    }

    /** It commits half of its transactions only when it is asked. */
    private static TransactionMQProducer committer() throws Exception {
        TransactionMQProducer producer = Clients.configured(new TransactionMQProducer("committers"));
        producer.setSendMsgTimeout(TIMEOUT_MS);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object atOnce) {
                return (Boolean) atOnce ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        producer.start();
        return producer;
    }

    private static boolean hold(TransactionMQProducer producer) throws Exception {
        long number = NEXT.getAndIncrement();
        int kind = ThreadLocalRandom.current().nextInt(4);
        Message message = Clients.message("load", number + PADDING);
        if (kind < 2) {
            MessageAccessor.putProperty(message, kind == 0 ? "DELAY" : "TIMER_DELAY_SEC", "1");
        }
        SendResult result = kind < 2 ? producer.send(message) : producer.sendMessageInTransaction(message, kind == 2);
        if (result.getSendStatus() == SendStatus.SEND_OK) {
            HELD.add(number);
        }
        return true;
    }

    private static boolean note(MessageQueue queue, PullResult pulled, AtomicLong next) {
        if (pulled.getPullStatus() == PullStatus.FOUND) {
            for (MessageExt message : pulled.getMsgFoundList()) {
                READ.add(List.of(queue.getBrokerName(), queue.getQueueId(), message.getQueueOffset(), number(message)));
            }
            next.set(pulled.getNextBeginOffset());
        }
        return true;
    }

    private static long number(MessageExt message) {
        return Long.parseLong(Clients.text(message).split(" ")[0]);
    }

    /** Until the step returns false. A step that fails is what the faults are for. */
    private static Thread repeat(Callable<Boolean> step) {
        Thread thread = new Thread(() -> {
            for (boolean goesOn = true; goesOn; LockSupport.parkNanos(4_000_000)) {
                try {
                    goesOn = step.call();
                } catch (Exception failure) {
                    LockSupport.parkNanos(50_000_000);
                }
            }
        });
        thread.setDaemon(true);
        thread.start();
        return thread;
    }
}
