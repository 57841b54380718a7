import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.BoundaryType;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 5.x. */
final class Release {
    private Release() {
    }

    static final class Message extends MessageExtBrokerInner {
        private static final long serialVersionUID = 1L;
    }

    static DefaultMessageStore create(MessageStoreConfig config) throws Exception {
        return new DefaultMessageStore(config, new BrokerStatsManager("interop", false),
            (topic, queueId, offset, tagCode, time, bitmap, properties) -> { },
            new BrokerConfig(), new ConcurrentHashMap<>());
    }

    /** The lower and upper bound for a time. */
    static long[] bounds(DefaultMessageStore store, String topic, int queueId, long time) {
        return new long[] {
            store.getOffsetInQueueByTime(topic, queueId, time, BoundaryType.LOWER),
            store.getOffsetInQueueByTime(topic, queueId, time, BoundaryType.UPPER),
        };
    }
}
