package example;

import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Component;

@Component
@RocketMQMessageListener(topic = "orders", consumerGroup = "spring")
public class OrderListener implements RocketMQListener<String> {
    private final Semaphore arrivals = new Semaphore(0);

    /** Returning acknowledges the message. After an exception, the message comes again. */
    @Override
    public void onMessage(String body) {
        System.out.println("received: " + body);
        arrivals.release();
    }

    /** Waits for the first message, and then until none has come for two seconds. A service would keep running. */
    void awaitIdle() throws InterruptedException {
        arrivals.acquire();
        while (arrivals.tryAcquire(2, TimeUnit.SECONDS)) {
            arrivals.drainPermits();
        }
    }
}
