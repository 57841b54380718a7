package example;

import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;

/** Sends a message to the topic "orders", and prints every message there that the group "spring" has not had yet. */
@SpringBootApplication
public class OrdersApplication {
    public static void main(String[] args) throws InterruptedException {
        // Closing the context stops the listener, and commits its group's offsets.
        try (ConfigurableApplicationContext context = SpringApplication.run(OrdersApplication.class, args)) {
            RocketMQTemplate template = context.getBean(RocketMQTemplate.class);
            template.syncSend("orders", "paid in Spring");

            context.getBean(OrderListener.class).awaitIdle();
        }
    }
}
