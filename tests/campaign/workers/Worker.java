import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.FutureTask;

/** What the member and the producer in Java share. bindings.rs has their arguments. */
class Worker {
    final String process;
    final String topic;
    final Map<String, Object> properties = new HashMap<>();
    final FutureTask<Integer> toldToStop = new FutureTask<>(System.in::read);

    private final OutputStream history;

    Worker(String[] arguments) throws IOException {
        history = new FileOutputStream(arguments[0], true);
        process = arguments[1];
        topic = arguments[2];
        properties.put("claim.check.store", arguments[3]);
        Arrays.stream(arguments).skip(4).map(pair -> pair.split("=", 2)).forEach(pair -> properties.put(pair[0], pair[1]));
        Thread reader = new Thread(toldToStop);
        reader.setDaemon(true);
        reader.start();
    }

    final synchronized void write(String kind, String fields) {
        long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        String entry = "{\"micros\":%d,\"process\":%s,\"event\":{\"%s\":%s}}\n".formatted(micros, process, kind, fields);
        try {
            history.write(entry.getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
