import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.KeyBuilder;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Scenarios for popped messages that one broker leaves in a directory, and the next finds there. */
@SuppressWarnings("deprecation")
final class PopHandover {
    private static final String TOPIC = "inflight";
    private static final String GROUP = "takers";
    private static final String BROKER = "broker-a";
    private static final String ADDRESS = "127.0.0.1:10911";
    private static final long TIMEOUT_MS = 30_000;
    /** Long enough that the first broker stops with the messages still hidden. */
    private static final long INVISIBLE_MS = 20_000;
    /** Sends rotate over four queues, so these lie before, between and after unacknowledged messages. */
    private static final List<String> ACKNOWLEDGED = List.of("m0", "m1", "m5", "m6", "m9", "m11");

    private PopHandover() {
    }

    /** Leaves messages that are acknowledged, hidden, about to be visible again, and never popped. */
    static DefaultMQProducer leave() throws Exception {
        DefaultMQProducer producer = Clients.fill(TOPIC, Clients.numbered(0, 12));
        List<MessageExt> popped = new ArrayList<>();
        Clients.await("twelve messages", () -> popped.addAll(pop(producer, INVISIBLE_MS)) && popped.size() >= 12);
        for (MessageExt message : popped) {
            if (ACKNOWLEDGED.contains(Clients.text(message))) {
                ack(producer, message);
            }
        }
        Clients.send(producer, Clients.message(TOPIC, "expired"));
        Clients.await("the message", () -> Clients.sortedBodies(pop(producer, 2000)).contains("expired"));
        Clients.send(producer, Clients.message(TOPIC, "never popped"));
        return producer;
    }

    /** Also waits until Apache's broker has copied the expired message to the group's retry topic. */
    static void leaveWithARetry() throws Exception {
        DefaultMQProducer producer = leave();
        MessageQueue retries = new MessageQueue(KeyBuilder.buildPopRetryTopicV1(TOPIC, GROUP), BROKER, 0);
        Clients.await("a retry", () -> producer.maxOffset(retries) > 0);
    }

    static void takeExactly() throws Exception {
        Clients.expect(take(), unacknowledged());
    }

    static void takeAtLeast() throws Exception {
        take();
    }

    private static List<String> unacknowledged() {
        List<String> bodies = new ArrayList<>(Clients.numbered(0, 12));
        bodies.removeAll(ACKNOWLEDGED);
        bodies.addAll(List.of("expired", "never popped"));
        return bodies;
    }

    /** Pops and acknowledges until every unacknowledged message has come, and a further poll finds nothing. */
    private static List<MessageExt> take() throws Exception {
        DefaultMQProducer client = Clients.producer();
        List<MessageExt> received = new ArrayList<>();
        try {
            Clients.await("the unacknowledged messages", () -> {
                List<MessageExt> popped = pop(client, 120_000);
                received.addAll(popped);
                for (MessageExt message : popped) {
                    Clients.same(TOPIC, message.getTopic());
                    ack(client, message);
                }
                return popped.isEmpty() && Clients.sortedBodies(received).containsAll(unacknowledged());
            });
        } catch (AssertionError failure) {
            throw new AssertionError("received " + Clients.sortedBodies(received), failure);
        }
        return received;
    }

    private static MQClientAPIImpl api(DefaultMQProducer client) {
        return client.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    }

    private static List<MessageExt> pop(DefaultMQProducer client, long invisibleMs) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(GROUP);
        header.setTopic(TOPIC);
        header.setQueueId(-1);
        header.setMaxMsgNums(32);
        header.setInvisibleTime(invisibleMs);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setPollTime(1000);
        header.setBornTime(System.currentTimeMillis());
        CompletableFuture<List<MessageExt>> found = new CompletableFuture<>();
        api(client).popMessageAsync(BROKER, ADDRESS, header, TIMEOUT_MS, new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                found.complete(result.getMsgFoundList() == null ? List.of() : result.getMsgFoundList());
            }

            @Override
            public void onException(Throwable failure) {
                found.completeExceptionally(failure);
            }
        });
        return found.get();
    }

    private static void ack(DefaultMQProducer client, MessageExt message) throws Exception {
        String handle = message.getProperty(MessageConst.PROPERTY_POP_CK);
        String[] parts = ExtraInfoUtil.split(handle);
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(GROUP);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, TOPIC, GROUP));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(handle);
        CompletableFuture<Object> outcome = new CompletableFuture<>();
        api(client).ackMessageAsync(ADDRESS, TIMEOUT_MS, new AckCallback() {
            @Override
            public void onSuccess(AckResult result) {
                outcome.complete(result.getStatus());
            }

            @Override
            public void onException(Throwable failure) {
                outcome.complete(failure);
            }
        }, header);
        Clients.same(AckStatus.OK, outcome.get());
    }
}
