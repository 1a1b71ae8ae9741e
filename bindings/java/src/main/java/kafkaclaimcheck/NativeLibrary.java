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

    private static final String FOLDER_PROPERTY = "claim.check.tmpdir";

    private NativeLibrary() {}

    static void load() {
        // In two parts, so that a tool which relocates the package leaves this name alone.
        String original = String.join("", "kafka", "claimcheck");
        if (!NativeLibrary.class.getPackageName().equals(original)) {
            throw new KafkaException(
                    "the package " + original + " has been relocated to " + NativeLibrary.class.getPackageName()
                            + ", where its native library cannot find it. Exclude it from relocation");
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String advice = "To build a jar for this machine, install Rust and run `mvn package` in bindings/java";
        Path folder = Path.of(System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir")));
        try (InputStream library = NativeLibrary.class.getResourceAsStream("native/" + platform + "/" + FILE)) {
            if (library == null) {
                throw new KafkaException("kafka-claim-check.jar has no native library for " + platform + ". " + advice);
            }
            loadCopy(library, folder);
        } catch (IOException | UnsatisfiedLinkError error) {
            throw new KafkaException(
                    "cannot load kafka-claim-check's library by way of " + folder + ": " + error + ". If that folder is"
                            + " read-only or mounted noexec, name another with -D" + FOLDER_PROPERTY + "=FOLDER",
                    error);
        }
    }

    /** A JVM lets only one class loader load a given file, so each class loader gets its own copy. */
    private static void loadCopy(InputStream library, Path folder) throws IOException {
        Path copy = Files.createTempFile(folder, "claim-check-", FILE);
        try {
            // Files.copy would replace the file, which only its owner can write, with one that follows the umask.
            try (OutputStream file = Files.newOutputStream(copy)) {
                library.transferTo(file);
            }
            System.load(copy.toAbsolutePath().toString());
        } finally {
            copy.toFile().delete();
        }
    }
}
