import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;

/** Kafka's side of benches/compare: appends to its log, one for each partition. */
public final class KafkaBench {
    private static final int WARM_UP_APPENDS = 200_000;
    private static final int DAY_MS = 86_400_000;

    private KafkaBench() {
    }

    public static void main(String[] args) throws IOException {
        Arguments arguments = new Arguments(args);
        KafkaScheduler scheduler = new KafkaScheduler(1);
        scheduler.startup();
        // Encoding is the producer's work in Kafka, so one batch is made beforehand and appended again and again.
        int batch = arguments.number("batch");
        SimpleRecord[] records = new SimpleRecord[batch];
        Header[] tag = {new RecordHeader("TAGS", "tag".getBytes(StandardCharsets.UTF_8))};
        for (int i = 0; i < batch; i++) {
            byte[] key = String.format("%016x", i).getBytes(StandardCharsets.UTF_8);
            records[i] = new SimpleRecord(System.currentTimeMillis(), key, new byte[arguments.number("size")], tag);
        }
        MemoryRecords encoded = MemoryRecords.withRecords(Compression.NONE, records);

        UnifiedLog[] warmUp = create(arguments.dir + "/warm-up", 8, scheduler);
        append(warmUp, encoded, Math.max(WARM_UP_APPENDS / batch, 10_000));
        for (UnifiedLog log : warmUp) {
            log.flush(false);
        }
        int count = arguments.number("count");
        UnifiedLog[] logs = create(arguments.dir + "/store", arguments.number("queues"), scheduler);
        long started = System.nanoTime();
        append(logs, encoded, count / batch);
        double seconds = (System.nanoTime() - started) / 1e9;
        long appended = 0;
        for (UnifiedLog log : logs) {
            appended += log.logEndOffset();
        }
        if (appended == count) {
            Output.say("put_per_s", count / seconds);
        }
        Runtime.getRuntime().halt(0);
    }

    private static UnifiedLog[] create(String dir, int partitions, KafkaScheduler scheduler) throws IOException {
        UnifiedLog[] logs = new UnifiedLog[partitions];
        BrokerTopicStats stats = new BrokerTopicStats();
        for (int i = 0; i < partitions; i++) {
            logs[i] = UnifiedLog.create(new File(dir, "bench-" + i), new LogConfig(Map.of()), 0, 0, scheduler, stats,
                Time.SYSTEM, DAY_MS, new ProducerStateManagerConfig(DAY_MS, false), DAY_MS,
                new LogDirFailureChannel(1), true, Optional.empty());
        }
        return logs;
    }

    private static void append(UnifiedLog[] logs, MemoryRecords encoded, int appends) throws IOException {
        for (int i = 0; i < appends; i++) {
            // An append writes the offset into the batch, and a batch must arrive with offset 0.
            encoded.buffer().putLong(0, 0);
            logs[i % logs.length].appendAsLeader(encoded, 0);
        }
    }
}
