import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Queue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Scenarios: request-reply, recall and TLS. */
final class Extras {
    private Extras() {
    }

    static void requestReply() throws Exception {
        Clients.fill("questions", List.of("not a request"));
        DefaultMQProducer replier = Clients.producer();
        DefaultMQPushConsumer consumer = Clients.consumer("questions", "questions", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt request = messages.get(0);
            if (MessageUtil.getReplyToClient(request) != null) {
                byte[] answer = ("re: " + Clients.text(request)).getBytes(StandardCharsets.UTF_8);
                try {
                    Clients.send(replier, MessageUtil.createReplyMessage(request, answer));
                } catch (Exception failure) {
                    failure.printStackTrace();
                }
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        DefaultMQProducer asker = Clients.producer();
        for (String body : Clients.numbered(0, 3)) {
            Clients.same("re: " + body, Clients.text(asker.request(Clients.message("questions", body), 60_000)));
        }
    }

    static void recall() throws Exception {
        DefaultMQProducer producer = Clients.fill("recall", List.of("now"));
        Queue<MessageExt> received = Clients.collect(Clients.consumer("recall", "recall", "*"));
        Clients.expect(received, List.of("now"));
        long due = System.currentTimeMillis() + 5000;
        SendResult recalled = Clients.send(producer, timed("recalled", due));
        Clients.same(recalled.getMsgId(), producer.recallMessage("recall", recalled.getRecallHandle()));
        SendResult kept = Clients.send(producer, timed("kept", due + 2000));
        Clients.expect(received, List.of("now", "kept"));
        // Apache's broker can deliver a little before the time in the handle.
        Clients.await("the refusal of a late recall", () -> {
            try {
                producer.recallMessage("recall", kept.getRecallHandle());
                return false;
            } catch (MQBrokerException refusal) {
                Clients.same(604, refusal.getResponseCode());
                return true;
            }
        });
    }

    private static Message timed(String body, long due) {
        Message message = Clients.message("recall", body);
        message.setDeliverTimeMs(due);
        return message;
    }

    static void tls() throws Exception {
        // A plain client shares the ports.
        Clients.fill("tls", List.of("plain"));
        DefaultMQProducer producer = Clients.configured(new DefaultMQProducer("producers", Clients.SIGNER));
        producer.setUseTLS(true);
        producer.setSendMsgTimeout(30_000);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        producer.start();
        String manyTlsRecords = "0123456789".repeat(30_000);
        Clients.send(producer, Clients.message("tls", manyTlsRecords));
        DefaultMQPushConsumer consumer = Clients.consumer("tls", "tls", "*");
        consumer.setUseTLS(true);
        Clients.expect(Clients.collect(consumer), List.of("plain", manyTlsRecords));
    }
}
