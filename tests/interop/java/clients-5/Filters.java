import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;

/**
 * Says for each SQL92 expression why RocketMQ refuses it, or which messages pass it. The arguments are two JSON files:
 * a list of expressions, and a list of the messages' properties.
 */
public final class Filters {
    private Filters() {
    }

    public static void main(String[] args) throws IOException {
        List<String> expressions = read(args[0], new TypeToken<>() { });
        List<Map<String, Object>> messages = read(args[1], new TypeToken<>() { });
        for (String text : expressions) {
            try {
                Expression filter = FilterFactory.INSTANCE.get("SQL92").compile(text);
                Output.say("matches", messages.stream().map(properties -> passes(filter, properties)).toList());
            } catch (MQFilterException refusal) {
                Output.say("refusal", String.valueOf(refusal.getCause()));
            }
        }
    }

    private static <T> T read(String path, TypeToken<T> type) throws IOException {
        return new Gson().fromJson(Files.readString(Path.of(path)), type.getType());
    }

    private static boolean passes(Expression filter, Map<String, Object> properties) {
        try {
            return Boolean.TRUE.equals(filter.evaluate(new Message(properties)));
        } catch (Exception mistyped) {
            return false;
        }
    }

    private record Message(Map<String, Object> keyValues) implements EvaluationContext {
        @Override
        public Object get(String name) {
            return keyValues.get(name);
        }
    }
}
