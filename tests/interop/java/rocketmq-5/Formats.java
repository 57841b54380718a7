import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.Compressor;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.body.ConsumerOffsetSerializeWrapper;
import org.apache.rocketmq.remoting.protocol.body.SubscriptionGroupWrapper;
import org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper;

/**
 * Says what RocketMQ's own classes make of a store's JSON files. Then, for each line of a system flag and a body in
 * Base64, it gives the body as a client decompresses it, and as a client compresses it again.
 */
public final class Formats {
    private Formats() {
    }

    public static void main(String[] args) throws IOException {
        Path config = Path.of(args[0], "config");
        TopicConfig topic = read(config, "topics", TopicConfigSerializeWrapper.class).getTopicConfigTable().get("t");
        long offset = read(config, "consumerOffset", ConsumerOffsetSerializeWrapper.class)
            .getOffsetTable().get("t@g").get(0);
        int retries = read(config, "subscriptionGroup", SubscriptionGroupWrapper.class)
            .getSubscriptionGroupTable().get("g").getRetryMaxTimes();
        Output.say("queues", topic.getWriteQueueNums(), "attributes", topic.getAttributes(), "offset", offset,
            "retries", retries);

        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            String[] parts = line.split(" ");
            int sysFlag = Integer.parseInt(parts[0]);
            Compressor codec = CompressorFactory.getCompressor(MessageSysFlag.getCompressionType(sysFlag));
            byte[] body = codec.decompress(Base64.getDecoder().decode(parts[1]));
            Output.say("body", new String(body, StandardCharsets.UTF_8),
                "compressed", Base64.getEncoder().encodeToString(codec.compress(body, 5)));
        }
    }

    private static <T> T read(Path config, String name, Class<T> type) throws IOException {
        return RemotingSerializable.fromJson(Files.readString(config.resolve(name + ".json")), type);
    }
}
