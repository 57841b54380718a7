import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Scenarios: the ways to consume. */
@SuppressWarnings("deprecation")
final class Consuming {
    private Consuming() {
    }

    static void tags() throws Exception {
        DefaultMQProducer producer = Clients.fill("tags", List.of("untagged"));
        Queue<MessageExt> received = Clients.collect(Clients.consumer("tags", "tags", "eu || Aa"));
        // "BB" has the hash of "Aa".
        for (String tag : List.of("us", "BB", "eu", "Aa")) {
            Message message = Clients.message("tags", tag);
            message.setTags(tag);
            producer.send(message, (queues, sent, argument) -> queues.get(0), null);
        }
        Clients.expect(received, List.of("eu", "Aa"));
    }

    static void pull() throws Exception {
        DefaultMQProducer producer = Clients.fill("pull", List.of("first"));
        var consumer = Clients.configured(
            new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer("pull", Clients.SIGNER));
        consumer.start();
        MessageQueue queue = consumer.fetchSubscribeMessageQueues("pull").iterator().next();
        long end = producer.send(Clients.message("pull", "second"), queue).getQueueOffset() + 1;
        Clients.await("the message", () -> consumer.maxOffset(queue) == end);
        Clients.same(PullStatus.NO_NEW_MSG, consumer.pull(queue, "*", end, 32).getPullStatus());
        Clients.same(PullStatus.OFFSET_ILLEGAL, consumer.pull(queue, "*", end + 9, 32).getPullStatus());
        Clients.same(PullStatus.NO_MATCHED_MSG, consumer.pull(queue, "absent", 0, 32).getPullStatus());
        Message later = Clients.message("pull", "later");
        later.setDelayTimeLevel(1);
        producer.send(later, queue);
        PullResult held = consumer.pullBlockIfNotFound(queue, "*", end, 32);
        Clients.same(List.of("later"), Clients.sortedBodies(held.getMsgFoundList()));
        consumer.updateConsumeOffset(queue, held.getNextBeginOffset());
        consumer.getOffsetStore().persist(queue);
        Clients.await("the stored offset", () -> consumer.fetchConsumeOffset(queue, true) == end + 1);
    }

    static void litePull() throws Exception {
        Clients.fill("lite", Clients.numbered(0, 40));
        DefaultLitePullConsumer consumer = Clients.configured(new DefaultLitePullConsumer("lite", Clients.SIGNER));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe("lite", "*");
        consumer.start();
        List<MessageExt> received = new ArrayList<>();
        Clients.await("40 messages", () -> received.addAll(consumer.poll(100)) && received.size() >= 40);
        Clients.expect(received, Clients.numbered(0, 40));
    }

    static void rebalance() throws Exception {
        share("shared", Clients.consumer("sharing", "shared", "*"), Clients.consumer("sharing", "shared", "*"));
    }

    /** Two consumers of one group, not yet started, divide the topic's queues as the second comes and goes. */
    static void share(String topic, DefaultMQPushConsumer one, DefaultMQPushConsumer other) throws Exception {
        DefaultMQProducer producer = Clients.fill(topic, List.of("first"));
        Queue<MessageExt> toOne = Clients.collect(one);
        Clients.await("all queues", () -> queuesOf(one).size() == 4 && toOne.size() == 1);
        Queue<MessageExt> toOther = Clients.collect(other);
        Clients.await("half the queues each", () -> queuesOf(one).size() == 2 && queuesOf(other).size() == 2);
        for (MessageQueue queue : producer.fetchPublishMessageQueues(topic)) {
            producer.send(Clients.message(topic, "to " + queue.getQueueId()), queue);
        }
        Clients.await("a message in each queue", () -> sentTo(toOne).size() == 2 && sentTo(toOther).size() == 2);
        Clients.same(queuesOf(one), sentTo(toOne));
        Clients.same(queuesOf(other), sentTo(toOther));
        other.shutdown();
        Clients.await("all queues again", () -> queuesOf(one).size() == 4);
    }

    private static Set<Integer> queuesOf(DefaultMQPushConsumer consumer) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> !queue.getTopic().startsWith("%RETRY%"))
            .map(MessageQueue::getQueueId).collect(Collectors.toSet());
    }

    private static Set<Integer> sentTo(Queue<MessageExt> received) {
        return received.stream().filter(message -> Clients.text(message).startsWith("to "))
            .map(MessageExt::getQueueId).collect(Collectors.toSet());
    }

    static void broadcast() throws Exception {
        Clients.fill("news", Clients.numbered(0, 10));
        for (int n = 0; n < 2; n++) {
            DefaultMQPushConsumer consumer = Clients.consumer("everyone", "news", "*");
            Broadcasting.turnOn(consumer);
            Clients.expect(Clients.collect(consumer), Clients.numbered(0, 10));
        }
    }

    static void inOrder() throws Exception {
        DefaultMQProducer producer = Clients.fill("ordered", List.of("first"));
        Map<Integer, List<String>> received = new ConcurrentHashMap<>();
        Set<String> failed = new HashSet<>();
        DefaultMQPushConsumer consumer = Clients.consumer("ordered", "ordered", "*");
        consumer.setSuspendCurrentQueueTimeMillis(10);
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            MessageExt message = messages.get(0);
            synchronized (failed) {
                if (Clients.text(message).equals("m7") && failed.add(message.getMsgId())) {
                    return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
                }
            }
            if (!Clients.text(message).equals("first")) {
                received.computeIfAbsent(message.getQueueId(), id ->
                    new CopyOnWriteArrayList<>()).add(Clients.text(message));
            }
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        for (String body : Clients.numbered(0, 25)) {
            for (MessageQueue queue : producer.fetchPublishMessageQueues("ordered")) {
                producer.send(Clients.message("ordered", body), queue);
            }
        }
        Clients.await("100 messages", () -> received.values().stream().mapToInt(List::size).sum() >= 100);
        received.values().forEach(bodies -> Clients.same(Clients.numbered(0, 25), bodies));
    }

    static void storedOffsets() throws Exception {
        DefaultMQProducer producer = Clients.fill("resumed", Clients.numbered(0, 12));
        Handover.consume("resumed", 0, 12);
        for (String body : Clients.numbered(12, 20)) {
            Clients.send(producer, Clients.message("resumed", body));
        }
        Handover.consume("resumed", 12, 20);
    }

    static void retries() throws Exception {
        DefaultMQProducer producer = Clients.fill("failing", List.of("poison"));
        Queue<String> attempts = new ConcurrentLinkedQueue<>();
        DefaultMQPushConsumer consumer = Clients.consumer("failing", "failing", "*");
        consumer.setMaxReconsumeTimes(2);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            attempts.add(messages.get(0).getTopic() + " " + messages.get(0).getReconsumeTimes());
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        Clients.await("a dead-letter queue", () -> !producer.fetchPublishMessageQueues("%DLQ%failing").isEmpty());
        Clients.expect(Clients.collect(Clients.consumer("undertaker", "%DLQ%failing", "*")), List.of("poison"));
        Clients.same(List.of("failing 0", "failing 1", "failing 2"), new ArrayList<>(attempts));
    }

    static void beforeItsTopic() throws Exception {
        Queue<MessageExt> received = Clients.collect(Clients.consumer("early", "late", "*"));
        Clients.fill("late", Clients.numbered(0, 8));
        Clients.expect(received, Clients.numbered(0, 8));
    }

    static void sql() throws Exception {
        DefaultMQProducer producer = Clients.fill("sql", List.of("no properties"));
        DefaultMQPushConsumer malformed = Clients.consumer("malformed", "sql", "*");
        malformed.subscribe("sql", MessageSelector.bySql("price >"));
        Clients.refused("CODE: 23", () -> Clients.collect(malformed));

        DefaultMQPushConsumer consumer = Clients.consumer("sql", "sql", "*");
        consumer.subscribe("sql", MessageSelector.bySql("price > 5 AND TAGS IN ('eu', 'uk')"));
        Queue<MessageExt> received = Clients.collect(consumer);
        for (String body : List.of("eu 5", "us 9", "eu free", "eu 6", "uk 10")) {
            Message message = Clients.message("sql", body);
            message.setTags(body.split(" ")[0]);
            message.putUserProperty("price", body.split(" ")[1]);
            producer.send(message, (queues, sent, argument) -> queues.get(0), null);
        }
        Clients.expect(received, List.of("eu 6", "uk 10"));
    }
}
