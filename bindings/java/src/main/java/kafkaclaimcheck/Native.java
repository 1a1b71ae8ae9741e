package kafkaclaimcheck;

import java.lang.ref.Cleaner;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The Rust library. Its objects are named by handles, each of which must be freed. */
final class Native {
    /** What {@link #advance} has found. */
    static final int PENDING = 0, UNMARKED = 1, MARKED = 2, END = 3;

    static final Logger LOG = LoggerFactory.getLogger("kafkaclaimcheck");

    /** Frees what nobody has closed. Kafka Streams does not close its serdes. */
    static final Cleaner CLEANER = Cleaner.create();

    private static boolean isLoaded;

    private Native() {}

    /** Not a static initializer, whose failure would name its cause only the first time. */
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
            switch (words[0]) {
                case "ERROR" -> LOG.error(words[1]);
                case "WARN" -> LOG.warn(words[1]);
                case "INFO" -> LOG.info(words[1]);
                default -> LOG.debug(line.strip());
            }
        }
    }

    /** The library calls this to throw. */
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

    /** Whether the value would be taken for a reference if it had no header. */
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

    /** Whether an upload has taken the chunk within the time. Null ends the payload. */
    static native boolean write(long operation, byte[] chunk, int millis);

    /** Waits for the next result for at most this long. A record's failure is thrown, and the next call goes on. */
    static native int advance(long operation, int millis);

    static native byte[] takeValue(long operation);

    static native void free(long handle);
}
