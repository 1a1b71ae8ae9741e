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
        if (lines == null) {
            return;
        }
        for (String line : lines.split("\n")) {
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
    private static void fail(String kind, String message, boolean isStoresFault) {
        if (isStoresFault) {
            throw new StoreException(kind, message);
        }
        switch (kind) {
            case "OutOfMemory" -> throw new OutOfMemoryError("the heap has no room for a payload");
            case "Missing" -> throw new MissingPayloadException(message);
            case "Corrupt" -> throw new CorruptPayloadException(message);
            case "Erased" -> throw new ErasedPayloadException(message);
            default -> throw new ClaimCheckException(kind, message);
        }
    }

    private static native void startLog(boolean isVerbose);

    private static native String takeLog();

    /** Returns the metrics of this process in Prometheus's text format. */
    static native String metrics();

    static native long parseSize(String text);

    /** Returns the default threshold beside a client that takes records of up to this many bytes. */
    static native long thresholdWithin(long limit);

    /** Returns the names of the store's own options, separated by spaces. */
    static native String optionNames();

    /** Returns how many references of one queue are worth passing to {@link #prepare}. */
    static native int lookahead();

    static native long newSettings(String url);

    static native void setOption(long settings, String name, String value);

    /** Makes a store without contacting it, or shares one that has equal settings. */
    static native long open(long settings);

    /** Returns the ordinal of an {@link Engine.Route}. {@code rest} is the size of the record's other parts. */
    static native int route(long threshold, byte[] value, long rest, boolean isMarked);

    static native boolean isUnmarkedReference(byte[] value, boolean takesUntyped);

    /** The references lie end to end. {@code layout} has the length of each, and -1 after each queue. */
    static native void prepare(long store, byte[] references, int[] layout, int millis);

    static native byte[] take(long store, byte[] reference, long room);

    /** {@code purpose} is the ordinal of an {@link Upload.Purpose}. */
    static native long newUpload(long store, String topic, int length, int purpose);

    static native boolean startUpload(long upload, byte[] value, int millis);

    static native boolean awaitUpload(long upload, int millis);

    static native byte[] referenceOf(long upload);

    static native String dayFolderOf(long upload);

    static native void writeNote(long upload, String clusterId, long topicIdHigh, long topicIdLow);

    static native long streamUp(long store, String topic);

    static native long streamDown(long store, byte[] reference);

    static native long link(long store, byte[] reference, long seconds);

    /** Returns whether the upload accepted the chunk within the timeout. A null chunk ends the payload. */
    static native boolean write(long operation, byte[] chunk, int millis);

    /** Returns whether an operation's next result, or its end, came within the timeout. */
    static native boolean advance(long operation, int millis);

    /** Returns that result, or null for the end. */
    static native byte[] takeValue(long operation);

    static native void free(long handle);
}
