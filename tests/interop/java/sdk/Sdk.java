import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Clients of the gRPC SDK with its default settings, which include TLS, and waiting for what they do. */
final class Sdk {
    static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    static final ClientConfiguration CONFIGURATION = configuration(System.getenv("ACCESS_KEY"));
    /** Whether the server is Apache's proxy. */
    static final boolean APACHE = System.getenv("APACHE") != null;
    /** An invisible time that outlasts every scenario. */
    static final Duration LONG = Duration.ofMinutes(5);
    private static final long PATIENCE_MS = 60_000;

    private Sdk() {
    }

    /** The key is NAME:SECRET, or null. */
    static ClientConfiguration configuration(String key) {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(System.getenv("ENDPOINTS"));
        if (key != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(key.split(":")[0], key.split(":")[1]));
        }
        return builder.build();
    }

    static Producer producer(String topic) throws Exception {
        return PROVIDER.newProducerBuilder().setClientConfiguration(CONFIGURATION).setTopics(topic).build();
    }

    /** Its group has the topic's name. */
    static SimpleConsumer simpleConsumer(String topic) throws Exception {
        return simpleConsumer(topic, topic, FilterExpression.SUB_ALL);
    }

    static SimpleConsumer simpleConsumer(String group, String topic, FilterExpression filter) throws Exception {
        return PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(CONFIGURATION).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, filter)).setAwaitDuration(Duration.ofSeconds(20)).build();
    }

    /** Its group has the topic's name. */
    static void startPushConsumer(String topic, FilterExpression filter, MessageListener listener) throws Exception {
        PROVIDER.newPushConsumerBuilder().setClientConfiguration(CONFIGURATION).setConsumerGroup(topic)
            .setSubscriptionExpressions(Map.of(topic, filter)).setMessageListener(listener).build();
    }

    static MessageBuilder message(String topic, String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(StandardCharsets.UTF_8));
    }

    static String text(MessageView message) {
        return StandardCharsets.UTF_8.decode(message.getBody()).toString();
    }

    static List<String> sortedBodies(Collection<MessageView> messages) {
        return messages.stream().map(Sdk::text).sorted().collect(Collectors.toList());
    }

    /** Receives at least this many messages, and acknowledges none. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws Exception {
        List<MessageView> received = new ArrayList<>();
        await(count + " messages", () -> received.addAll(consumer.receive(32, invisible)) && received.size() >= count);
        return received;
    }

    /** Receives at least this many messages, and acknowledges them. */
    static List<MessageView> take(SimpleConsumer consumer, int count) throws Exception {
        List<MessageView> received = receive(consumer, count, LONG);
        for (MessageView message : received) {
            consumer.ack(message);
        }
        return received;
    }

    /** The bodies in the group's dead-letter topic, once it has any. */
    static List<String> deadLetters(String group) throws Exception {
        return sortedBodies(take(simpleConsumer(group + "-dead", "%DLQ%" + group, FilterExpression.SUB_ALL), 1));
    }

    static void await(String what, Callable<Boolean> holds) throws Exception {
        long deadline = System.currentTimeMillis() + PATIENCE_MS;
        while (!holds.call()) {
            if (System.currentTimeMillis() > deadline) {
                throw new AssertionError("gave up waiting for " + what);
            }
            Thread.sleep(20);
        }
    }

    static void same(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(String.format("expected %.500s, found %.500s", expected, actual));
        }
    }

    static void notBefore(long earliestMs) {
        long early = earliestMs - System.currentTimeMillis();
        if (early > 0) {
            throw new AssertionError("it came " + early + " ms early");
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
