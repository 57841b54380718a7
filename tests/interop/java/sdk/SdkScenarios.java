import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageId;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** Scenarios for the gRPC SDK. The programs for Python and Node have the same ones, and sdks.rs sets them up. */
final class SdkScenarios {
    /** An invisible time that a scenario waits out. */
    private static final Duration SHORT = Duration.ofSeconds(5);

    private SdkScenarios() {
    }

    static void normal() throws Exception {
        String topic = "java-normal";
        byte[] body = new byte[300_000];
        new Random(1).nextBytes(body);
        SendReceipt receipt = Sdk.producer(topic).send(Sdk.PROVIDER.newMessageBuilder().setTopic(topic).setBody(body)
            .setTag("red").setKeys("k1", "k2").addProperty("city", "Z\u00fcrich").build());
        MessageView message = Sdk.take(Sdk.simpleConsumer(topic), 1).get(0);
        Sdk.same(false, ((MessageViewImpl) message).isCorrupted());
        Sdk.same(receipt.getMessageId(), message.getMessageId());
        Sdk.same(topic, message.getTopic());
        Sdk.same(ByteBuffer.wrap(body), message.getBody());
        Sdk.same(Optional.of("red"), message.getTag());
        Sdk.same(Set.of("k1", "k2"), new HashSet<>(message.getKeys()));
        Sdk.same(Map.of("city", "Z\u00fcrich"), message.getProperties());
        Sdk.same(1, message.getDeliveryAttempt());
    }

    static void asyncSends() throws Exception {
        String topic = "java-asyncSends";
        Producer producer = Sdk.producer(topic);
        List<CompletableFuture<SendReceipt>> sends = new ArrayList<>();
        for (int n = 0; n < 40; n++) {
            sends.add(producer.sendAsync(Sdk.message(topic, "m" + n).build()));
        }
        Set<MessageId> sent = sends.stream().map(send -> send.join().getMessageId()).collect(Collectors.toSet());
        List<MessageView> received = Sdk.take(Sdk.simpleConsumer(topic), 40);
        Sdk.same(sent, received.stream().map(MessageView::getMessageId).collect(Collectors.toSet()));
    }

    /** Sends a0 to a3 in the message group "a", and b0 to b3 in "b". */
    private static void sendInGroups(String topic) throws Exception {
        Producer producer = Sdk.producer(topic);
        for (int n = 0; n < 4; n++) {
            for (String group : List.of("a", "b")) {
                producer.send(Sdk.message(topic, group + n).setMessageGroup(group).build());
            }
        }
    }

    private static String inGroup(String group, List<MessageView> messages) {
        return messages.stream().filter(message -> message.getMessageGroup().equals(Optional.of(group)))
            .map(Sdk::text).collect(Collectors.joining(" "));
    }

    static void fifoSimple() throws Exception {
        String topic = "java-fifoSimple";
        sendInGroups(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        List<MessageView> received = new ArrayList<>();
        Sdk.await("nine deliveries", () -> {
            for (MessageView message : consumer.receive(1, SHORT)) {
                received.add(message);
                if (!Sdk.text(message).equals("a1") || message.getDeliveryAttempt() > 1) {
                    consumer.ack(message);
                }
            }
            return received.size() >= 9;
        });
        Sdk.same("a0 a1 a1 a2 a3", inGroup("a", received));
        Sdk.same("b0 b1 b2 b3", inGroup("b", received));
    }

    static void fifoPush() throws Exception {
        String topic = "java-fifoPush";
        List<MessageView> received = new CopyOnWriteArrayList<>();
        Sdk.startPushConsumer(topic, FilterExpression.SUB_ALL, message -> {
            received.add(message);
            return Sdk.text(message).equals("a1") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });
        sendInGroups(topic);
        Sdk.await("the last messages", () -> Sdk.sortedBodies(received).containsAll(List.of("a3", "b3")));
        Sdk.same("a0 a1 a1 a2 a3", inGroup("a", received));
        Sdk.same("b0 b1 b2 b3", inGroup("b", received));
        Sdk.same(List.of("a1"), Sdk.deadLetters(topic));
    }

    static void delayed() throws Exception {
        String topic = "java-delayed";
        Producer producer = Sdk.producer(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        long due = System.currentTimeMillis() + 4000;
        producer.send(Sdk.message(topic, "later").setDeliveryTimestamp(due).build());
        MessageView message = Sdk.receive(consumer, 1, Sdk.LONG).get(0);
        // Apache's broker rounds a due time down by up to a second.
        Sdk.notBefore(Sdk.APACHE ? due - 1000 : due);
        Sdk.same(Optional.of(due), message.getDeliveryTimestamp());
    }

    static void priority() throws Exception {
        String topic = "java-priority";
        Producer producer = Sdk.producer(topic);
        for (int priority : List.of(1, 3, 2, 3, 1)) {
            producer.send(Sdk.message(topic, "p" + priority).setPriority(priority).build());
        }
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        List<Integer> priorities = new ArrayList<>();
        Sdk.await("five messages", () -> {
            consumer.receive(1, Sdk.LONG).forEach(message -> priorities.add(message.getPriority().orElse(null)));
            return priorities.size() >= 5;
        });
        Sdk.same(List.of(3, 3, 2, 1, 1), priorities);
    }

    static void transactions() throws Exception {
        String topic = "java-transactions";
        Map<String, TransactionResolution> answers = Map.of(
            "commit when asked", TransactionResolution.COMMIT,
            "undo when asked", TransactionResolution.ROLLBACK);
        Set<String> asked = ConcurrentHashMap.newKeySet();
        Producer producer = Sdk.PROVIDER.newProducerBuilder().setClientConfiguration(Sdk.CONFIGURATION)
            .setTopics(topic).setTransactionChecker(message -> {
                asked.add(Sdk.text(message));
                return answers.getOrDefault(Sdk.text(message), TransactionResolution.UNKNOWN);
            }).build();
        begin(producer, topic, "undo").rollback();
        begin(producer, topic, "undo when asked");
        begin(producer, topic, "commit when asked");
        Sdk.await("two checks", () -> asked.containsAll(answers.keySet()));
        begin(producer, topic, "commit").commit();
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        List<String> committed = List.of("commit", "commit when asked");
        List<String> received = new ArrayList<>();
        Sdk.await("the commits", () ->
            received.addAll(Sdk.sortedBodies(Sdk.take(consumer, 1))) && received.containsAll(committed));
        // Apache's broker can ask again before it has recorded an answer, and commits each answer.
        Sdk.same(new HashSet<>(committed), new HashSet<>(received));
        Sdk.same(true, Sdk.APACHE || received.size() == 2);
    }

    private static Transaction begin(Producer producer, String topic, String body) throws Exception {
        Transaction transaction = producer.beginTransaction();
        producer.send(Sdk.message(topic, body).build(), transaction);
        return transaction;
    }

    static void redelivery() throws Exception {
        String topic = "java-redelivery";
        Producer producer = Sdk.producer(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        producer.send(Sdk.message(topic, "acknowledged").build());
        consumer.ack(Sdk.receive(consumer, 1, SHORT).get(0));
        SendReceipt ignored = producer.send(Sdk.message(topic, "ignored").build());
        long hiddenUntil = System.currentTimeMillis() + SHORT.toMillis();
        Sdk.same(1, Sdk.receive(consumer, 1, SHORT).get(0).getDeliveryAttempt());
        List<MessageView> again = Sdk.take(consumer, 1);
        Sdk.notBefore(hiddenUntil);
        Sdk.same(List.of("ignored"), Sdk.sortedBodies(again));
        Sdk.same(ignored.getMessageId(), again.get(0).getMessageId());
        Sdk.same(topic, again.get(0).getTopic());
        Sdk.same(2, again.get(0).getDeliveryAttempt());
    }

    static void changeInvisible() throws Exception {
        String topic = "java-changeInvisible";
        Producer producer = Sdk.producer(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        producer.send(Sdk.message(topic, "extended").build());
        consumer.changeInvisibleDuration(Sdk.receive(consumer, 1, SHORT).get(0), Sdk.LONG);
        producer.send(Sdk.message(topic, "acknowledged by its new handle").build());
        MessageView acknowledged = Sdk.receive(consumer, 1, Sdk.LONG).get(0);
        consumer.changeInvisibleDuration(acknowledged, SHORT);
        consumer.ack(acknowledged);
        producer.send(Sdk.message(topic, "shortened").build());
        MessageView shortened = Sdk.receive(consumer, 1, Sdk.LONG).get(0);
        long hiddenUntil = System.currentTimeMillis() + SHORT.toMillis();
        consumer.changeInvisibleDuration(shortened, SHORT);
        Sdk.same(List.of("shortened"), Sdk.sortedBodies(Sdk.take(consumer, 1)));
        Sdk.notBefore(hiddenUntil);
    }

    static void pushRetries() throws Exception {
        String topic = "java-pushRetries";
        List<String> attempts = new CopyOnWriteArrayList<>();
        Sdk.startPushConsumer(topic, FilterExpression.SUB_ALL, message -> {
            attempts.add(Sdk.text(message) + " " + message.getDeliveryAttempt());
            return Sdk.text(message).equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });
        Producer producer = Sdk.producer(topic);
        producer.send(Sdk.message(topic, "fine").build());
        producer.send(Sdk.message(topic, "poison").build());
        Sdk.await("three deliveries", () -> attempts.size() >= 3);
        Sdk.same(List.of("poison"), Sdk.deadLetters(topic));
        attempts.sort(null);
        Sdk.same(List.of("fine 1", "poison 1", "poison 2"), attempts);
    }

    /** Each body is the message's tag and its property "price". */
    private static void sendPriced(String topic, String... bodies) throws Exception {
        Producer producer = Sdk.producer(topic);
        for (String body : bodies) {
            String[] parts = body.split(" ");
            producer.send(Sdk.message(topic, body).setTag(parts[0]).addProperty("price", parts[1]).build());
        }
    }

    static void tagFilter() throws Exception {
        String topic = "java-tagFilter";
        List<MessageView> received = new CopyOnWriteArrayList<>();
        Sdk.startPushConsumer(topic, new FilterExpression("eu || Aa"), message -> {
            received.add(message);
            return ConsumeResult.SUCCESS;
        });
        // "BB" has the hash of "Aa".
        sendPriced(topic, "us 1", "BB 1", "Aa 1", "eu 1");
        Sdk.await("two messages", () -> received.size() >= 2);
        Sdk.same(List.of("Aa 1", "eu 1"), Sdk.sortedBodies(received));
    }

    static void sqlFilter() throws Exception {
        String topic = "java-sqlFilter";
        sendPriced(topic, "eu 5", "us 9", "eu free", "eu 6", "uk 10");
        FilterExpression filter =
            new FilterExpression("price > 5 AND TAGS IN ('eu', 'uk')", FilterExpressionType.SQL92);
        Sdk.same(List.of("eu 6", "uk 10"), Sdk.sortedBodies(Sdk.take(Sdk.simpleConsumer(topic, topic, filter), 2)));
    }

    static void recall() throws Exception {
        String topic = "java-recall";
        Producer producer = Sdk.producer(topic);
        SimpleConsumer consumer = Sdk.simpleConsumer(topic);
        long due = System.currentTimeMillis() + 6000;
        SendReceipt recalled = producer.send(Sdk.message(topic, "recalled").setDeliveryTimestamp(due).build());
        Sdk.same(recalled.getMessageId(), producer.recallMessage(topic, recalled.getRecallHandle()).getMessageId());
        producer.send(Sdk.message(topic, "kept").setDeliveryTimestamp(due + 2000).build());
        Sdk.same(List.of("kept"), Sdk.sortedBodies(Sdk.take(consumer, 1)));
    }

    /** The topic's declared type is FIFO. */
    static void wrongType() throws Exception {
        String topic = "java-wrongType";
        Producer producer = Sdk.producer(topic);
        Sdk.refused("message type", () -> producer.send(Sdk.message(topic, "normal").build()));
        producer.send(Sdk.message(topic, "in order").setMessageGroup("a").build());
    }

    static void liteTopics() {
        String topic = "java-liteTopics";
        Sdk.refused("lite topics", () -> {
            Sdk.PROVIDER.newLitePushConsumerBuilder().setClientConfiguration(Sdk.CONFIGURATION).setConsumerGroup(topic)
                .bindTopic(topic).setMessageListener(message -> ConsumeResult.SUCCESS).build().subscribeLite("room");
            return null;
        });
    }

    static void wrongKey() {
        for (String key : new String[] {"app:wrong", "stranger:app-secret", null}) {
            Sdk.refused("40100", () -> Sdk.PROVIDER.newProducerBuilder().setClientConfiguration(Sdk.configuration(key))
                .build().send(Sdk.message("java-wrongKey", "refused").build()));
        }
    }
}
