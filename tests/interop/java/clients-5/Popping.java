import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;

/** Scenarios: push consumers that ask the broker for their queues. */
final class Popping {
    private Popping() {
    }

    private static DefaultMQPushConsumer assignedByBroker(String topic) throws Exception {
        DefaultMQPushConsumer consumer = Clients.consumer(topic, topic, "*");
        consumer.setClientRebalance(false);
        return consumer;
    }

    /** The group "popped" must be in POP mode for the topic "popped". */
    static void pushConsumer() throws Exception {
        Clients.fill("popped", Clients.numbered(0, 12));
        Queue<MessageExt> received = new ConcurrentLinkedQueue<>();
        DefaultMQPushConsumer consumer = assignedByBroker("popped");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            received.add(message);
            boolean fails = Clients.text(message).equals("m7") && message.getReconsumeTimes() == 0;
            return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        List<String> expected = new ArrayList<>(Clients.numbered(0, 12));
        expected.add("m7");
        Clients.expect(received, expected);
        for (MessageExt message : received) {
            Clients.same("popped", message.getTopic());
            // Only a popped message has a handle.
            Clients.same(true, message.getProperty(MessageConst.PROPERTY_POP_CK) != null);
        }
        Clients.same(1, new ArrayList<>(received).get(12).getReconsumeTimes());
    }

    static void assignedPulls() throws Exception {
        Consuming.share("assigned", assignedByBroker("assigned"), assignedByBroker("assigned"));
    }
}
