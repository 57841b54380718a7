import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Sends 1 KiB messages and receives them in a push consumer. Each argument is a phase, COUNT:THREADS:RATE, where a
 * rate of 0 is as fast as can be. It reports each phase once all its messages have come.
 */
final class BrokerBench {
    private static final int SIZE = 1024;
    private static final AtomicInteger RECEIVED = new AtomicInteger();
    private static volatile long[] latencies;

    private BrokerBench() {
    }

    public static void main(String[] phases) throws Exception {
        DefaultMQProducer producer = Clients.fill("bench", List.of("first"));
        DefaultMQPushConsumer consumer = Clients.consumer("bench", "bench", "*");
        consumer.setConsumeMessageBatchMaxSize(32);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.stream().filter(message -> message.getBody().length == SIZE).forEach(BrokerBench::receive);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        for (String phase : phases) {
            int[] numbers = Arrays.stream(phase.split(":")).mapToInt(Integer::parseInt).toArray();
            run(producer, numbers[0], numbers[1], numbers[2]);
        }
        System.exit(0);
    }

    private static void receive(MessageExt message) {
        ByteBuffer body = ByteBuffer.wrap(message.getBody());
        latencies[body.getInt()] = System.nanoTime() - body.getLong();
        RECEIVED.incrementAndGet();
    }

    private static void run(DefaultMQProducer producer, int count, int threads, int rate) throws Exception {
        latencies = new long[count];
        RECEIVED.set(0);
        AtomicInteger next = new AtomicInteger();
        long began = System.nanoTime();
        Callable<Void> sender = () -> {
            for (int n = next.getAndIncrement(); n < count; n = next.getAndIncrement()) {
                // At a set rate a message counts from when it was due, so that a stall counts for all that it holds up.
                long due = rate == 0 ? System.nanoTime() : began + n * 1_000_000_000L / rate;
                while (System.nanoTime() < due) {
                    LockSupport.parkNanos(due - System.nanoTime());
                }
                Clients.send(producer, new Message("bench", ByteBuffer.allocate(SIZE).putInt(n).putLong(due).array()));
            }
            return null;
        };
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        for (Future<Void> sent : pool.invokeAll(new ArrayList<>(java.util.Collections.nCopies(threads, sender)))) {
            sent.get();
        }
        pool.shutdown();
        Clients.await("every message", () -> RECEIVED.get() >= count);
        double seconds = (System.nanoTime() - began) / 1e9;
        Arrays.sort(latencies);
        Output.say("count", count, "per_s", count / seconds, "p99_us", latencies[count / 100 * 99] / 1e3);
    }
}
