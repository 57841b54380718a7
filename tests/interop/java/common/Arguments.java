import java.util.Properties;

/** A directory, followed by key=value pairs. */
final class Arguments {
    final String dir;
    final Properties settings = new Properties();

    Arguments(String[] args) {
        dir = args[0];
        for (int i = 1; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            settings.setProperty(pair[0], pair[1]);
        }
    }

    int number(String key) {
        return Integer.parseInt(settings.getProperty(key));
    }
}
