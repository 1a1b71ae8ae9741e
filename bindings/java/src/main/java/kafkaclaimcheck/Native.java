package kafkaclaimcheck;

import java.lang.ref.Cleaner;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The Rust library. Java refers to its objects by numeric handles, each of which must be freed.
 *
 * <p>Each native method must have the same parameter and return types as its function in lib.rs.
 */
final class Native {
    /** The results of {@link #advance}. */
    static final int PENDING = 0, UNMARKED = 1, MARKED = 2, END = 3;

    static final Logger LOG = LoggerFactory.getLogger("kafkaclaimcheck");

    /** Frees the handles of objects that were never closed. Kafka Streams does not close its serdes. */
    static final Cleaner CLEANER = Cleaner.create();

    private static boolean isLoaded;

    private Native() {}

    /** Loads the library once. A static initializer would report the cause of a failure only the first time. */
    static synchronized void load() {
        if (!isLoaded) {
            NativeLibrary.load();
            startLog(LOG.isDebugEnabled());
            isLoaded = true;
        }
    }

    static void forwardLog() {
        String lines = takeLog();
        for (String line : lines == null ? new String[0] : lines.split("\n")) {
            String[] words = line.strip().split(" ", 2);
            switch (words.length == 2 ? words[0] : "") {
                case "ERROR" -> LOG.error(words[1]);
                case "WARN" -> LOG.warn(words[1]);
                case "INFO" -> LOG.info(words[1]);
                default -> LOG.debug(line.strip());
            }
        }
    }

    /** The native library calls this to throw an exception. */
    private static void fail(String kind, String message) {
        throw switch (kind) {
            case "Missing" -> new MissingPayloadException(message);
            case "Corrupt" -> new CorruptPayloadException(message);
            case "Erased" -> new ErasedPayloadException(message);
            default -> new ClaimCheckException(kind, message);
        };
    }

    private static native void startLog(boolean isVerbose);

    private static native String takeLog();

    static native long parseSize(String text);

    /** Returns whether the value would be taken for a reference if it had no header. */
    static native boolean resembles(byte[] value);

    static native long newSettings();

    static native void set(long settings, String name, String value);

    /** Makes a store, without contacting it. */
    static native long open(long settings);

    static native long newOperation(long store);

    static native void addRecord(long operation, String topic, byte[] value);

    /** Adds a header to the last record. */
    static native void addHeader(long operation, String name, byte[] value);

    static native void start(long operation, String action);

    /** Returns whether the upload accepted the chunk within the timeout. A null chunk ends the payload. */
    static native boolean write(long operation, byte[] chunk, int millis);

    /** Waits up to the timeout for the next result. It throws a record's failure, and the next call continues. */
    static native int advance(long operation, int millis);

    static native byte[] takeValue(long operation);

    static native void free(long handle);
}
