import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageExtBatch;
import org.apache.rocketmq.store.AppendMessageResult;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.PutMessageResult;

/**
 * Java's store, driven by lines on standard input: a JSON list of messages to put, "answers", or "close".
 */
public final class Harness {
    private Harness() {
    }

    public static void main(String[] args) {
        try {
            Arguments arguments = new Arguments(args);
            DefaultMessageStore store = Stores.start(arguments.dir, arguments.settings);
            String master = arguments.settings.getProperty("haMasterAddress");
            if (master != null) {
                store.updateHaMasterAddress(master);
            }
            serve(store);
        } catch (Exception error) {
            error.printStackTrace();
            Output.say("error", error.toString());
        }
        // The store leaves threads behind that would keep the JVM alive.
        Runtime.getRuntime().halt(0);
    }

    private static void serve(DefaultMessageStore store) throws Exception {
        Output.say("started", true);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = in.readLine(); line != null && !"close".equals(line); line = in.readLine()) {
            if ("answers".equals(line)) {
                Stores.awaitDispatch(store, 0);
                new Answers(store).say();
                Output.say("type", "end");
            } else {
                put(store, JsonParser.parseString(line).getAsJsonArray());
            }
        }
        Stores.awaitDispatch(store, 0);
        store.shutdown();
        Output.say("closed", true);
    }

    private static void put(DefaultMessageStore store, JsonArray messages) throws IOException {
        JsonObject first = messages.get(0).getAsJsonObject();
        PutMessageResult result;
        if (messages.size() == 1) {
            Release.Message message = fill(new Release.Message(), first);
            String properties = first.get("properties").getAsString();
            MessageAccessor.setProperties(message, MessageDecoder.string2messageProperties(properties));
            message.setPropertiesString(properties);
            message.setBody(body(first));
            result = store.putMessage(message);
        } else {
            MessageExtBatch batch = fill(new MessageExtBatch(), first);
            MessageAccessor.setProperties(batch, MessageDecoder.string2messageProperties(""));
            batch.setBody(batchBody(messages));
            result = store.putMessages(batch);
        }
        if (!result.isOk()) {
            throw new IOException("the put failed: " + result.getPutMessageStatus());
        }
        AppendMessageResult at = result.getAppendMessageResult();
        Output.say("physical_offset", at.getWroteOffset(), "queue_offset", at.getLogicsOffset(),
            "store_timestamp", at.getStoreTimestamp());
    }

    private static <T extends MessageExt> T fill(T message, JsonObject from) throws IOException {
        message.setTopic(from.get("topic").getAsString());
        message.setQueueId(from.get("queue_id").getAsInt());
        message.setFlag(from.get("flag").getAsInt());
        message.setSysFlag(from.get("sys_flag").getAsInt());
        message.setBornTimestamp(from.get("born_timestamp").getAsLong());
        message.setBornHost(new InetSocketAddress(InetAddress.getByName(from.get("born_ip").getAsString()), 4000));
        message.setStoreHost(new InetSocketAddress(InetAddress.getByName(from.get("store_ip").getAsString()), 10911));
        message.setReconsumeTimes(from.get("reconsume_times").getAsInt());
        return message;
    }

    private static byte[] body(JsonObject message) {
        return Base64.getDecoder().decode(message.get("body_base64").getAsString());
    }

    /** The body of a batch as a client sends it. */
    private static byte[] batchBody(JsonArray messages) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        DataOutputStream out = new DataOutputStream(bytes);
        for (JsonElement element : messages) {
            JsonObject message = element.getAsJsonObject();
            byte[] body = body(message);
            byte[] properties = message.get("properties").getAsString().getBytes(StandardCharsets.UTF_8);
            out.writeInt(22 + body.length + properties.length);
            out.writeLong(0);
            out.writeInt(message.get("flag").getAsInt());
            out.writeInt(body.length);
            out.write(body);
            out.writeShort(properties.length);
            out.write(properties);
        }
        return bytes.toByteArray();
    }
}
