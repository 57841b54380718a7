import java.net.Inet6Address;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.QueryMessageResult;

/** Everything that Java's store says of a directory: by queue, by log offset, by key and by time. */
final class Answers {
    private static final int MOST_HITS = 64;
    private static final int SEEK_EVERY = 5;
    private static final int PREPARED_OR_ROLLED_BACK = 0x4;

    private final DefaultMessageStore store;
    private final Map<String, Set<String>> keysByTopic = new TreeMap<>();

    Answers(DefaultMessageStore store) {
        this.store = store;
    }

    void say() throws Exception {
        Output.say("type", "store", "rocketmq_version", System.getProperty("peer.version"),
            "min_physical_offset", store.getMinPhyOffset(), "max_physical_offset", store.getMaxPhyOffset());
        for (String topic : new TreeSet<>(store.getConsumeQueueTable().keySet())) {
            for (int queueId : new TreeSet<>(store.getConsumeQueueTable().get(topic).keySet())) {
                sayQueue(topic, queueId);
            }
        }
        sayUnqueued();
        keysByTopic.forEach((topic, keys) -> keys.forEach(key -> sayQuery(topic, key)));
    }

    private void sayQueue(String topic, int queueId) throws Exception {
        long min = store.getMinOffsetInQueue(topic, queueId);
        long max = store.getMaxOffsetInQueue(topic, queueId);
        if (max > 0) {
            Output.say("type", "queue", "topic", topic, "queue_id", queueId, "min_offset", min, "max_offset", max);
        }
        for (long offset = min; offset < max; offset++) {
            // 4.9 does not raise the minimum of a queue that has expired whole.
            if (store.getCommitLogOffsetInQueue(topic, queueId, offset) < store.getMinPhyOffset()) {
                continue;
            }
            GetMessageResult result = store.getMessage("interop", topic, queueId, offset, 1, null);
            MessageExt message = decode(result.getMessageBufferList().get(0));
            result.release();
            if (message.getQueueOffset() != offset) {
                throw new IllegalStateException("offset " + offset + " leads to " + message);
            }
            sayMessage("message", message);
            long time = message.getStoreTimestamp() + offset % 3 - 1;
            long[] bounds = offset % SEEK_EVERY == 0 ? Release.bounds(store, topic, queueId, time) : new long[0];
            if (bounds.length > 0) {
                Output.say("type", "offset_by_time", "topic", topic, "queue_id", queueId, "timestamp", time,
                    "lower", bounds[0], "upper", bounds[1]);
            }
        }
    }

    private void sayUnqueued() {
        long offset = store.getMinPhyOffset();
        while (offset < store.getMaxPhyOffset()) {
            var data = store.getCommitLogData(offset);
            ByteBuffer bytes = data.getByteBuffer();
            if (bytes.getInt(4) != 0xCBD43194 && (bytes.getInt(36) & PREPARED_OR_ROLLED_BACK) != 0) {
                sayMessage("unqueued", decode(bytes));
            }
            offset += bytes.getInt(0);
            data.release();
        }
    }

    private void sayMessage(String type, MessageExt message) {
        Map<String, String> properties = message.getProperties() == null ? Map.of() : message.getProperties();
        byte[] body = message.getBody() == null ? new byte[0] : message.getBody();
        Output.say("type", type, "topic", message.getTopic(), "queue_id", message.getQueueId(),
            "queue_offset", message.getQueueOffset(), "physical_offset", message.getCommitLogOffset(),
            "size", message.getStoreSize(), "sys_flag", message.getSysFlag(), "flag", message.getFlag(),
            "born_timestamp", message.getBornTimestamp(), "born_host", host(message.getBornHost()),
            "store_timestamp", message.getStoreTimestamp(), "store_host", host(message.getStoreHost()),
            "reconsume_times", message.getReconsumeTimes(),
            "prepared_transaction_offset", message.getPreparedTransactionOffset(), "body_crc", message.getBodyCRC(),
            "msg_id", message.getMsgId(), "properties", properties,
            "body_base64", Base64.getEncoder().encodeToString(body));
        String keys = properties.getOrDefault("KEYS", "") + " " + properties.getOrDefault("UNIQ_KEY", "");
        for (String key : keys.split(" ")) {
            if (!key.isEmpty()) {
                keysByTopic.computeIfAbsent(message.getTopic(), topic -> new TreeSet<>()).add(key);
            }
        }
    }

    private void sayQuery(String topic, String key) {
        QueryMessageResult result = store.queryMessage(topic, key, MOST_HITS, 0, Long.MAX_VALUE);
        List<Long> offsets = new ArrayList<>();
        result.getMessageBufferList().forEach(bytes -> offsets.add(bytes.getLong(28)));
        result.release();
        Output.say("type", "query", "topic", topic, "key", key, "max_num", MOST_HITS, "begin", 0,
            "end", Long.MAX_VALUE, "physical_offsets", offsets);
    }

    private static MessageExt decode(ByteBuffer bytes) {
        return MessageDecoder.decode(bytes.duplicate(), true, false);
    }

    private static String host(SocketAddress address) {
        InetSocketAddress host = (InetSocketAddress) address;
        String ip = host.getAddress().getHostAddress();
        return (host.getAddress() instanceof Inet6Address ? "[" + ip + "]" : ip) + ":" + host.getPort();
    }
}
