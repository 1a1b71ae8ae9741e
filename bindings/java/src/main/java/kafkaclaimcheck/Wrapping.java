package kafkaclaimcheck;

import java.util.Map;
import java.util.function.Function;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.utils.Utils;

/** What the serializer, the deserializer and the converter share: a delegate, its configuration and a store. */
final class Wrapping<D> {
    private D delegate;
    private ClaimCheckConfig config;
    private Engine engine;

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
        Utils.closeQuietly(engine, "the store of an earlier configuration");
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

    /** Returns null for keys, which are never offloaded. */
    Engine engine() {
        return engine;
    }

    /** Returns false if checking in would change nothing, which is always so for a key. */
    boolean mayCheckIn(byte[] value, Headers headers) {
        return engine != null && engine.mayCheckIn(value, headers);
    }

    /** Returns the payload if the value is a reference, and otherwise the value. It does not change the headers. */
    byte[] checkOut(String topic, Headers headers, byte[] value) {
        if (engine == null || !engine.isReference(value, headers)) {
            return value;
        }
        return engine.runUntilAvailable(Action.CHECK_OUT, new Input(topic, value, headers))
                .value();
    }

    void close() {
        Utils.closeQuietly(engine, "the store");
        if (delegate instanceof AutoCloseable closeable) {
            Utils.closeQuietly(closeable, "the delegate");
        }
    }
}
