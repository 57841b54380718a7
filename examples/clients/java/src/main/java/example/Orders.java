package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Sends a message to the topic "orders", and prints every message there that the group "java" has not had yet. */
public class Orders {
    public static void main(String[] args) throws ClientException, IOException {
        ClientServiceProvider provider = ClientServiceProvider.loadService();
        ClientConfiguration configuration = ClientConfiguration.newBuilder().setEndpoints("127.0.0.1:8081").build();

        try (Producer producer = provider.newProducerBuilder().setClientConfiguration(configuration).build()) {
            byte[] body = "paid in Java".getBytes(UTF_8);
            producer.send(provider.newMessageBuilder().setTopic("orders").setBody(body).build());
        }

        try (SimpleConsumer consumer = provider.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration)
                .setConsumerGroup("java")
                .setSubscriptionExpressions(Map.of("orders", FilterExpression.SUB_ALL))
                .setAwaitDuration(Duration.ofSeconds(2))
                .build()) {
            List<MessageView> messages;
            do {
                // Up to 16 messages. Each comes again unless it is acknowledged within 30 seconds.
                messages = consumer.receive(16, Duration.ofSeconds(30));
                for (MessageView message : messages) {
                    System.out.println("received: " + UTF_8.decode(message.getBody()));
                    consumer.ack(message);
                }
            } while (!messages.isEmpty());
        }
    }
}
