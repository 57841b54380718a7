import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MessageExtBrokerInner;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 4.x. */
final class Release {
    private Release() {
    }

    static final class Message extends MessageExtBrokerInner {
        private static final long serialVersionUID = 1L;
    }

    static DefaultMessageStore create(MessageStoreConfig config) throws Exception {
        return new DefaultMessageStore(config, new BrokerStatsManager("interop", false),
            (topic, queueId, offset, tagCode, time, bitmap, properties) -> { },
            new BrokerConfig());
    }

    /** No bounds: this release picks a file by its modification time, so its answer cannot be compared. */
    static long[] bounds(DefaultMessageStore store, String topic, int queueId, long time) {
        return new long[0];
    }
}
