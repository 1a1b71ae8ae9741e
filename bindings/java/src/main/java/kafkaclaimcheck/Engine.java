package kafkaclaimcheck;

import java.lang.ref.Cleaner;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/** The handle of a native store, which all the public classes use. It is thread-safe. */
final class Engine implements AutoCloseable {
    /** The error kinds that mean that the store or its configuration is at fault, and not the record. */
    private static final Set<String> OUTAGES = Set.of("Unavailable", "Denied", "InvalidInput");

    private static final long PAUSE_NANOS = 1_000_000_000;
    private static final int HEADER_FRAMING = 10;

    private final long handle;
    private final Cleaner.Cleanable cleanable;
    private final long threshold;
    private final long timeoutMillis;
    private final boolean resolvesUnmarked;

    Engine(ClaimCheckConfig config, boolean resolvesUnmarkedByDefault) {
        Native.load();
        long settings = Native.newSettings();
        try {
            config.forEachSetting(resolvesUnmarkedByDefault, (name, value) -> Native.set(settings, name, value));
            long handle = Native.open(settings);
            this.handle = handle;
            cleanable = Native.CLEANER.register(this, () -> Native.free(handle));
        } catch (ClaimCheckException error) {
            throw new ConfigException("Invalid configuration " + error.getMessage());
        } finally {
            Native.free(settings);
        }
        threshold = config.threshold();
        timeoutMillis = config.timeoutMillis();
        resolvesUnmarked = config.resolvesUnmarked(resolvesUnmarkedByDefault);
    }

    long handle() {
        return handle;
    }

    Deadline deadline() {
        return Deadline.after(timeoutMillis);
    }

    /** Returns false only if checking in would change nothing. This saves most records a native call. */
    boolean mayCheckIn(byte[] value, Headers headers) {
        long size = value == null ? 0 : value.length;
        if (headers != null) {
            for (Header header : headers) {
                size += HEADER_FRAMING
                        + 3L * header.key().length()
                        + (header.value() == null ? 0 : header.value().length);
            }
        }
        return size > threshold || Body.isMarked(headers) || resembles(value);
    }

    boolean isReference(byte[] value, Headers headers) {
        return value != null && (Body.isMarked(headers) || (resolvesUnmarked && resembles(value)));
    }

    Body run(Action action, Input record) {
        return run(action, record, deadline());
    }

    /** Retries while the store is down or denies access, because Streams and Connect may skip a record that throws. */
    Body runUntilAvailable(Action action, Input record) {
        Deadline deadline = deadline();
        while (true) {
            try {
                return run(action, record, deadline);
            } catch (ClaimCheckException error) {
                if (!OUTAGES.contains(error.kind()) || deadline.hasPassed()) {
                    throw error;
                }
                Native.LOG.warn("A record of {} waits, and is tried again: {}", record.topic(), error.getMessage());
                LockSupport.parkNanos(PAUSE_NANOS);
                if (deadline.hasPassed() && !Thread.currentThread().isInterrupted()) {
                    throw error;
                }
                deadline.check();
            }
        }
    }

    @Override
    public void close() {
        cleanable.clean();
    }

    private Body run(Action action, Input record, Deadline deadline) {
        try (Operation operation = new Operation(this, action, List.of(record))) {
            return operation.next(deadline);
        }
    }

    /** A reference is JSON, so it starts with a brace, white space or a byte order mark. */
    private static boolean resembles(byte[] value) {
        byte first = value == null || value.length == 0 ? 0 : value[0];
        return (first == '{' || first == (byte) 0xEF || Character.isWhitespace(first)) && Native.resembles(value);
    }
}
