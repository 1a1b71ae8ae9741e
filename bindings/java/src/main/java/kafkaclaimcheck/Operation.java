package kafkaclaimcheck;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.List;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/** Work that the native library does on some records. Closing it cancels what is left. */
final class Operation implements AutoCloseable {
    enum Action {
        CHECK_IN,
        CHECK_IN_PERMANENTLY,
        CHECK_OUT,
        UPLOAD,
        DOWNLOAD,
        /** The input's topic field holds the number of seconds until the URL expires. */
        LINK
    }

    /** The parts of a record that the native library needs. The headers may be null. */
    record Input(String topic, byte[] value, Headers headers) {}

    private final long handle;
    private final Cleaner.Cleanable cleanable;

    /** Keeps the engine reachable, so that the cleaner does not close it during the operation. */
    private final Engine engine;

    Operation(Engine engine, Action action, List<Input> records) {
        long handle = Native.newOperation(engine.handle());
        this.engine = engine;
        this.handle = handle;
        cleanable = Native.CLEANER.register(this, () -> Native.free(handle));
        try {
            for (Input record : records) {
                Native.addRecord(handle, record.topic() == null ? "" : record.topic(), record.value());
                for (Header header : record.headers() == null ? List.<Header>of() : record.headers()) {
                    Native.addHeader(handle, header.key(), header.value());
                }
            }
            Native.start(handle, action.name());
        } catch (RuntimeException error) {
            cleanable.clean();
            throw error;
        }
    }

    /** Waits for the next result. Returns null after the last. */
    Body next(Deadline deadline) {
        try {
            int step;
            while ((step = Native.advance(handle, Deadline.TICK_MILLIS)) == Native.PENDING) {
                deadline.check();
            }
            return step == Native.END ? null : new Body(Native.takeValue(handle), step == Native.MARKED);
        } finally {
            Native.forwardLog();
            Reference.reachabilityFence(this);
        }
    }

    /** Gives an upload its next chunk, or null for the end. */
    void write(byte[] chunk) {
        Deadline deadline = engine.deadline();
        do {
            deadline.check();
        } while (!Native.write(handle, chunk, Deadline.TICK_MILLIS));
        Reference.reachabilityFence(this);
    }

    @Override
    public void close() {
        cleanable.clean();
    }
}
