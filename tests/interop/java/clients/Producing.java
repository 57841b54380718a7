import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Scenarios: the ways to send, and to find again what was sent. */
final class Producing {
    private Producing() {
    }

    static void everyWay() throws Exception {
        DefaultMQProducer producer = Clients.fill("ways", List.of("sync"));
        Clients.same(4, producer.fetchPublishMessageQueues("ways").size());
        CompletableFuture<SendResult> sent = new CompletableFuture<>();
        producer.send(Clients.message("ways", "async"), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                sent.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                sent.completeExceptionally(failure);
            }
        });
        Clients.same(SendStatus.SEND_OK, sent.get().getSendStatus());
        producer.sendOneway(Clients.message("ways", "one-way"));
        List<String> bodies = new ArrayList<>(Clients.numbered(0, 50));
        List<Message> batch = bodies.stream().map(body -> Clients.message("ways", body)).collect(Collectors.toList());
        Clients.same(50, producer.send(batch).getOffsetMsgId().split(",").length);
        // Over 4 KiB, so the client compresses it.
        Message large = Clients.message("ways", "größer ".repeat(300_000));
        large.putUserProperty("colour", "grün \"and\" \\ 青");
        large.setFlag(-7);
        bodies.addAll(List.of("sync", "async", "one-way", Clients.text(large)));
        Clients.send(producer, large);

        Queue<MessageExt> received = Clients.collect(Clients.consumer("ways", "ways", "*"));
        Clients.expect(received, bodies);
        MessageExt came = received.stream().filter(message -> message.getFlag() == -7).findAny().orElseThrow();
        Clients.same("grün \"and\" \\ 青", came.getUserProperty("colour"));
        Clients.same(true, came.getStoreSize() < 100_000);
    }

    @SuppressWarnings("deprecation")
    static void lookups() throws Exception {
        DefaultMQProducer producer = Clients.fill("lookups", List.of("other"));
        Message message = Clients.message("lookups", "wanted");
        message.setKeys(List.of("order-7", "customer-3"));
        SendResult sent = Clients.send(producer, message);
        Clients.await("the key", () -> Clients.sortedBodies(
            producer.queryMessage("lookups", "order-7", 32, 0, Long.MAX_VALUE).getMessageList())
            .equals(List.of("wanted")));
        Clients.same("wanted", Clients.text(producer.viewMessage("lookups", sent.getOffsetMsgId())));
        Clients.same("wanted", Clients.text(producer.viewMessage("lookups", sent.getMsgId())));
        Clients.refused("no message", () -> producer.queryMessage("lookups", "order-8", 32, 0, Long.MAX_VALUE));
        Clients.same(sent.getQueueOffset() + 1, producer.maxOffset(sent.getMessageQueue()));
        Clients.same(0L, producer.minOffset(sent.getMessageQueue()));
        Clients.same(0L, producer.searchOffset(sent.getMessageQueue(), 0));
        Clients.same(true, producer.earliestMsgStoreTime(sent.getMessageQueue()) <= System.currentTimeMillis());
    }

    static void withoutTheRightKey() throws Exception {
        for (String key : new String[] {null, "app:wrong", "nobody:app-secret"}) {
            DefaultMQProducer producer = Clients.configured(new DefaultMQProducer("strangers", Clients.signer(key)));
            producer.start();
            Clients.refused("access key", () -> producer.send(Clients.message("ways", "stranger")));
        }
    }
}
