import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletionService;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * The client of the gRPC benchmark. Each line of input is a command, which it answers when it is done:
 * "stream SECONDS RATE", "redeliver COUNT" or "hold COUNT". Each has a topic and a group of its own name.
 */
final class SdkBench {
    private static final int SIZE = 1024;
    private static final int MAX_SENDS_IN_FLIGHT = 64;
    /** The producer stays at most this far ahead of the consumer, so that a stream ends soon after its last send. */
    private static final int MAX_BACKLOG = 2048;
    private static final Duration INVISIBLE = Duration.ofSeconds(3);
    private static final int HOLDING_THREADS = 8;
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final Producer producer = Sdk.producer("stream");
    private final Semaphore sendsInFlight = new Semaphore(MAX_SENDS_IN_FLIGHT);
    private final Semaphore backlog = new Semaphore(MAX_BACKLOG);
    /** When each message that has yet to be received was due to be sent, by its number. */
    private final Map<Long, Long> dueAt = new ConcurrentHashMap<>();
    private final Queue<Long> latencies = new ConcurrentLinkedQueue<>();
    private final AtomicInteger failedSends = new AtomicInteger();
    private long nextNumber;

    private SdkBench() throws Exception {
    }

    public static void main(String[] args) {
        try {
            new SdkBench().serve();
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
        }
        System.exit(0);
    }

    private void serve() throws Exception {
        Sdk.startPushConsumer("stream", FilterExpression.SUB_ALL, this::receive);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            int amount = Integer.parseInt(words[1]);
            switch (words[0]) {
                case "stream" -> stream(amount, Integer.parseInt(words[2]));
                case "redeliver" -> redeliver(amount);
                case "hold" -> hold(amount);
                default -> throw new IllegalArgumentException(line);
            }
        }
    }

    /** Sends to the push consumer at this many messages a second, or as fast as can be if the rate is 0. */
    private void stream(int seconds, int rate) throws Exception {
        latencies.clear();
        failedSends.set(0);
        long began = System.nanoTime();
        for (long n = 0; System.nanoTime() - began < TimeUnit.SECONDS.toNanos(seconds); n++) {
            // At a set rate a message counts from when it was due, so that a stall counts for all that it holds up.
            long due = rate == 0 ? System.nanoTime() : began + TimeUnit.SECONDS.toNanos(n) / rate;
            while (System.nanoTime() < due) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            send(nextNumber++, due);
        }
        acquire(backlog, MAX_BACKLOG);
        double elapsedSeconds = (System.nanoTime() - began) / 1e9;
        backlog.release(MAX_BACKLOG);
        // The consumer acknowledges a message after its listener has returned.
        Thread.sleep(200);
        long[] sorted = latencies.stream().mapToLong(Long::longValue).sorted().toArray();
        Output.say("count", sorted.length, "failed_sends", failedSends.get(), "per_s", sorted.length / elapsedSeconds,
            "p99_us", sorted[sorted.length * 99 / 100] / 1e3);
    }

    private void send(long number, long due) throws Exception {
        acquire(backlog, 1);
        acquire(sendsInFlight, 1);
        dueAt.put(number, due);
        byte[] body = ByteBuffer.allocate(SIZE).putLong(number).array();
        Message message = Sdk.PROVIDER.newMessageBuilder().setTopic("stream").setBody(body).build();
        producer.sendAsync(message).whenComplete((receipt, failure) -> {
            // A server that has yet to warm up may miss the SDK's deadline.
            if (failure != null && dueAt.remove(number) != null) {
                failedSends.incrementAndGet();
                backlog.release();
            }
            sendsInFlight.release();
        });
    }

    private ConsumeResult receive(MessageView message) {
        Long due = dueAt.remove(message.getBody().getLong());
        if (due != null) {
            latencies.add(System.nanoTime() - due);
            backlog.release();
        }
        return ConsumeResult.SUCCESS;
    }

    private static void acquire(Semaphore semaphore, int permits) throws InterruptedException {
        if (!semaphore.tryAcquire(permits, 2, TimeUnit.MINUTES)) {
            throw new AssertionError("the stream has stalled");
        }
    }

    /**
     * Reports how late the latest of this many redeliveries came. A client cannot see when an invisible time begins,
     * so it counts from just before the send to a waiting consumer. That overstates the lateness by one send.
     */
    private void redeliver(int count) throws Exception {
        String topic = "redeliver";
        try (SimpleConsumer consumer = Sdk.simpleConsumer(topic)) {
            producer.send(Sdk.message(topic, "opens the connections").build());
            Sdk.take(consumer, 1);
            Future<Long> worstNs = THREADS.submit(() -> worstLateness(consumer, count));
            for (int n = 0; n < count; n++) {
                // The pause divides no second, so that the messages meet every phase of a server's timer.
                Thread.sleep(37);
                producer.send(Sdk.message(topic, Long.toString(System.nanoTime())).build());
            }
            Output.say("late_ms", worstNs.get(2, TimeUnit.MINUTES) / 1e6);
        }
    }

    private static long worstLateness(SimpleConsumer consumer, int count) throws Exception {
        Map<Long, Long> latenessBySendTime = new HashMap<>();
        while (latenessBySendTime.size() < count) {
            List<MessageView> messages = consumer.receive(32, INVISIBLE);
            long now = System.nanoTime();
            for (MessageView message : messages) {
                if (message.getDeliveryAttempt() > 1) {
                    long sentAt = Long.parseLong(Sdk.text(message));
                    latenessBySendTime.putIfAbsent(sentAt, now - sentAt - INVISIBLE.toNanos());
                    consumer.ackAsync(message);
                }
            }
        }
        return Collections.max(latenessBySendTime.values());
    }

    /** Receives this many messages, which must be all that the topic has, and acknowledges none. */
    private static void hold(int count) throws Exception {
        SimpleConsumer consumer = Sdk.simpleConsumer("hold");
        AtomicInteger held = new AtomicInteger();
        CompletionService<Void> receivers = new ExecutorCompletionService<>(THREADS);
        for (int n = 0; n < HOLDING_THREADS; n++) {
            receivers.submit(() -> {
                while (held.get() < count) {
                    held.addAndGet(consumer.receive(32, Duration.ofHours(1)).size());
                }
                return null;
            });
        }
        // The first receiver to end has failed or has seen the last message. The others wait out their long polls.
        Future<Void> first = receivers.poll(10, TimeUnit.MINUTES);
        if (first == null) {
            throw new AssertionError("only " + held + " messages have come");
        }
        first.get();
        Output.say("held", held.get());
    }
}
