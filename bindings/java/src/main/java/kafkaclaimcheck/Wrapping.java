package kafkaclaimcheck;

import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.function.Supplier;
import kafkaclaimcheck.Engine.Route;
import kafkaclaimcheck.Upload.Purpose;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.errors.InterruptException;
import org.apache.kafka.common.header.Headers;

/**
 * What the serializer, the deserializer and the converter share: a delegate, its configuration and a store.
 *
 * <p>Frameworks share a serde among clients, and go on using it after one of them has closed it. So the store is freed
 * only once the serde is unreachable.
 */
final class Wrapping<D> {
    private static final long RETRY_PAUSE_NANOS = 1_000_000_000;
    private static final Counters SENT = ClientMetrics.ofSerdes("produce");
    private static final Counters RECEIVED = ClientMetrics.ofSerdes("consume");

    private D delegate;
    private ClaimCheckConfig config;

    /** Null for keys, which are never offloaded. */
    private volatile Engine engine;

    /** If the delegate is null, {@link #configure} creates one. */
    Wrapping(D delegate) {
        this.delegate = delegate;
    }

    void configure(
            Map<String, ?> properties,
            boolean isKey,
            boolean resolvesUnmarked,
            Function<ClaimCheckConfig, D> newDelegate) {
        ClaimCheckConfig parsed = new ClaimCheckConfig(properties);
        delegate = delegate == null ? newDelegate.apply(parsed) : delegate;
        engine = isKey ? null : new Engine(parsed, resolvesUnmarked);
        config = parsed;
    }

    D delegate() {
        config();
        return delegate;
    }

    ClaimCheckConfig config() {
        if (config == null) {
            throw new ConfigException(
                    "Call configure with claim.check.store first. Kafka configures only what it creates");
        }
        return config;
    }

    boolean isForKeys() {
        return engine == null;
    }

    /** Returns the value to send. It changes the headers only if they are those of the value's own record. */
    byte[] checkIn(String topic, Headers headers, byte[] value) {
        if (isForKeys()) {
            return value;
        }
        if (!Marker.isOn(headers) && engine.route(null, value, headers) == Route.INLINE) {
            SENT.count(false, value);
            return value;
        }
        Caller caller = new Caller();
        Caller.Destination destination = caller.destination(topic, config.applicationId());
        Headers own = destination == Caller.Destination.RECORD ? headers : null;
        Route route = engine.route(null, value, own);
        byte[] sent = route == Route.OFFLOAD ? upload(topic, value, destination, caller.isTask()) : value;
        Marker.set(own, route != Route.INLINE);
        SENT.count(route == Route.OFFLOAD, value);
        return sent;
    }

    /** Returns the payload if the value is a reference, and otherwise the value. It does not change the headers. */
    byte[] checkOut(String topic, Headers headers, byte[] value) {
        if (isForKeys()) {
            return value;
        }
        boolean isReference = engine.isReference(value, headers);
        byte[] payload = isReference ? guarded(RECEIVED, () -> download(topic, value)) : value;
        RECEIVED.count(isReference, payload);
        return payload;
    }

    void close() {
        if (delegate instanceof AutoCloseable closeable) {
            Plugins.closeQuietly(closeable);
        }
    }

    private byte[] download(String topic, byte[] reference) {
        // After an Error, closing a consumer that commits by itself would commit the records that its poll has dropped.
        Patience patience =
                new Patience(topic, engine.deadline(), () -> config.commitsManually() || !new Caller().isPoll());
        return engine.fetch(List.of(reference), patience);
    }

    private byte[] upload(String topic, byte[] value, Caller.Destination destination, boolean isTask) {
        if (destination == Caller.Destination.HASH) {
            throw new ClaimCheckException(
                    "Unsupported",
                    "a foreign-key join would drop this value: it compares serializations, and each upload gives"
                            + " another reference. Use ClaimCheckClientSupplier in place of this serde");
        }
        Purpose purpose = destination == Caller.Destination.HIDDEN ? Purpose.PERMANENT : Purpose.CHECK_IN;
        Deadline deadline = engine.deadline();
        Supplier<byte[]> attempt = () -> Upload.run(engine, topic, value, purpose, deadline);
        // The caller of `send` sees a failure. A task may skip the record instead.
        return guarded(SENT, isTask ? () -> retry(attempt, new Patience(topic, deadline, () -> true)) : attempt);
    }

    private static byte[] retry(Supplier<byte[]> attempt, Patience patience) {
        while (true) {
            try {
                return attempt.get();
            } catch (ClaimCheckException failure) {
                if (failure.kind().equals("TooLarge")) {
                    throw failure;
                }
                patience.endure(failure);
                LockSupport.parkNanos(RETRY_PAUSE_NANOS);
                patience.check();
            }
        }
    }

    /** Counts a transfer's failure, and throws it in the form that loses no good record. */
    private static byte[] guarded(Counters counters, Supplier<byte[]> transfer) {
        Counters.Wait wait = counters.beginWait();
        try {
            return transfer.get();
        } catch (ClaimCheckException failure) {
            (failure instanceof ErasedPayloadException ? counters.erased : counters.errors).increment();
            throw failure;
        } catch (InterruptException interrupt) {
            if (new Caller().mayCatch()) {
                throw new ClaimCheckError(interrupt);
            }
            throw interrupt;
        } catch (OutOfMemoryError shortage) {
            Caller caller = new Caller();
            if (caller.isPoll() && !caller.mayCatch()) {
                // The poll then returns the records that fill the heap, and the next one begins with this record.
                throw new ClaimCheckException("TooLarge", shortage.getMessage());
            }
            throw shortage;
        } finally {
            wait.end();
        }
    }
}
