import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.impl.ClientImpl;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.apache.rocketmq.client.java.route.TopicRouteData;

/** Scenarios for a client that knows only broker-a. Broker-b serves gRPC too, and broker-c does not. */
final class SdkCluster {
    private static final Set<String> WITH_GRPC = Set.of("broker-a", "broker-b");

    private SdkCluster() {
    }

    static void newTopic() throws Exception {
        String topic = "new";
        Producer producer = Sdk.producer(topic);
        Sdk.same(WITH_GRPC, brokersInRoute(producer, topic));
        Set<String> sent = new HashSet<>();
        Set<String> brokers = new HashSet<>();
        for (int n = 0; n < 48; n++) {
            brokers.add(brokerOf(producer.send(Sdk.message(topic, "m" + n).build())));
            sent.add("m" + n);
        }
        Sdk.same(WITH_GRPC, brokers);
        List<String> received = consume(topic);
        Sdk.await("every message", () -> received.containsAll(sent));
        Sdk.same(sent.size(), received.size());
    }

    /** All three brokers have the topic. */
    static void brokerWithoutGrpc() throws Exception {
        Sdk.same(WITH_GRPC, brokersInRoute(Sdk.producer("everywhere"), "everywhere"));
    }

    /** The SDK sends every recall to broker-a. */
    static void recallOnOtherBroker() throws Exception {
        String topic = "timed";
        Producer producer = Sdk.producer(topic);
        List<String> received = consume(topic);
        long due = System.currentTimeMillis() + 8000;
        for (SendReceipt receipt : sendToBoth(producer, topic, "recalled", due)) {
            Sdk.same(receipt.getMessageId(), producer.recallMessage(topic, receipt.getRecallHandle()).getMessageId());
        }
        int kept = sendToBoth(producer, topic, "kept", due + 2000).size();
        Sdk.await("the later messages", () -> received.stream().filter("kept"::equals).count() == kept);
        Sdk.same(Set.of("kept"), new HashSet<>(received));
    }

    /** Sends timed messages until each broker has one. */
    private static List<SendReceipt> sendToBoth(Producer producer, String topic, String body, long due)
        throws Exception {
        List<SendReceipt> receipts = new ArrayList<>();
        Sdk.await("a send to each broker", () -> {
            receipts.add(producer.send(Sdk.message(topic, body).setDeliveryTimestamp(due).build()));
            return receipts.stream().map(SdkCluster::brokerOf).collect(Collectors.toSet()).equals(WITH_GRPC);
        });
        return receipts;
    }

    /** The list grows by each body that a push consumer receives. */
    private static List<String> consume(String topic) throws Exception {
        List<String> received = new CopyOnWriteArrayList<>();
        Sdk.startPushConsumer(topic, FilterExpression.SUB_ALL, message -> {
            received.add(Sdk.text(message));
            return ConsumeResult.SUCCESS;
        });
        return received;
    }

    private static String brokerOf(SendReceipt receipt) {
        return ((SendReceiptImpl) receipt).getMessageQueue().getBroker().getName();
    }

    /** Receipts cannot show that a broker is left out, as the SDK repeats a failed send on another broker. */
    private static Set<String> brokersInRoute(Producer producer, String topic) throws Exception {
        Method getRouteData = ClientImpl.class.getDeclaredMethod("getRouteData", String.class);
        getRouteData.setAccessible(true);
        TopicRouteData route = (TopicRouteData) ((Future<?>) getRouteData.invoke(producer, topic)).get();
        return route.getMessageQueues().stream().map(queue -> queue.getBroker().getName()).collect(Collectors.toSet());
    }
}
