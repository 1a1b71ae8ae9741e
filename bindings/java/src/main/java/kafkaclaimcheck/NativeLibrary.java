package kafkaclaimcheck;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.kafka.common.KafkaException;

/** Loads the native library out of the jar. */
final class NativeLibrary {
    private static final String FILE = System.mapLibraryName("kafka_claim_check_jni");

    private NativeLibrary() {}

    static void load() {
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String advice = ". To build a jar for this machine, install Rust and run `mvn package` in bindings/java";
        try (InputStream library = NativeLibrary.class.getResourceAsStream("native/" + platform + "/" + FILE)) {
            if (library == null) {
                throw new KafkaException("kafka-claim-check.jar has no native library for " + platform + advice);
            }
            // A JVM lets only one class loader load a given file, so each class loader gets its own copy.
            Path copy = Files.createTempFile("claim-check-", FILE);
            try {
                // Files.copy would replace the file, which only its owner can write, with one that follows the umask.
                try (OutputStream file = Files.newOutputStream(copy)) {
                    library.transferTo(file);
                }
                System.load(copy.toAbsolutePath().toString());
            } finally {
                copy.toFile().delete();
            }
        } catch (IOException | UnsatisfiedLinkError error) {
            String folder = System.getProperty("java.io.tmpdir");
            throw new KafkaException("cannot load kafka-claim-check's library by way of " + folder + advice, error);
        }
    }
}
