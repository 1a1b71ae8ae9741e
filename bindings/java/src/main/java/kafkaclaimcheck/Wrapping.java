package kafkaclaimcheck;

import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.utils.Utils;

/** The delegate and the store of a serializer, deserializer or converter, from its configuration to its end. */
final class Wrapping<D> {
    private D delegate;
    private ClaimCheckConfig config;
    private Engine engine;

    /** Without a delegate, the configuration names one. */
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

    /** Null for keys, which are never offloaded. */
    Engine engine() {
        return engine;
    }

    void close() {
        Utils.closeQuietly(engine, "the store");
        if (delegate instanceof AutoCloseable closeable) {
            Utils.closeQuietly(closeable, "the delegate");
        }
    }
}
