package kafkaclaimcheck;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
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
            // A JVM loads one file in only one class loader, so each gets a copy.
            Path copy = Files.createTempFile("claim-check-", FILE);
            try {
                Files.copy(library, copy, StandardCopyOption.REPLACE_EXISTING);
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
