import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Runs the static methods named as Class.method, -DatOnce at a time, and says which have passed. */
final class Scenarios {
    private Scenarios() {
    }

    public static void main(String[] names) throws Exception {
        ExecutorService threads = Executors.newFixedThreadPool(Integer.getInteger("atOnce", 6));
        List<Future<Object>> runs = new ArrayList<>();
        for (String name : names) {
            String[] parts = name.split("\\.");
            runs.add(threads.submit(() -> Class.forName(parts[0]).getDeclaredMethod(parts[1]).invoke(null)));
        }
        List<String> passed = new ArrayList<>();
        for (int n = 0; n < names.length; n++) {
            try {
                runs.get(n).get();
                passed.add(names[n]);
            } catch (java.util.concurrent.ExecutionException failure) {
                System.err.println(names[n] + " failed:");
                failure.getCause().getCause().printStackTrace();
            }
        }
        Output.say(passed.size() == names.length ? "passed" : "error", passed);
        System.exit(0);
    }
}
