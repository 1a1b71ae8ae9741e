package kafkaclaimcheck;

import java.io.Closeable;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.errors.DataException;
import org.apache.kafka.connect.storage.Converter;

/**
 * Adds claim checks to Kafka Connect's sources and sinks. It wraps the converter that
 * {@code claim.check.delegate} names.
 *
 * <p>While the store is down, it logs a warning and retries. A failure that needs an operator, such as a wrong key,
 * throws a {@link ClaimCheckError}. So {@code errors.tolerance=all} skips no good record, unless {@code
 * claim.check.timeout.ms} is set.
 */
public final class ClaimCheckConverter implements Converter, Closeable {
    private final Wrapping<Converter> wrapping = new Wrapping<>(null);

    /** Creates a converter. Connect calls this, and then {@link #configure}. */
    public ClaimCheckConverter() {}

    @Override
    public ConfigDef config() {
        return ClaimCheckConfig.definition();
    }

    @Override
    public void configure(Map<String, ?> properties, boolean isKey) {
        wrapping.configure(properties, isKey, false, config ->
                (Converter) Objects.requireNonNullElseGet(config.newDelegate(Converter.class), Bytes::new));
        delegate(converter -> {
            converter.configure(wrapping.config().delegateSettings(), isKey);
            return null;
        });
    }

    @Override
    public byte[] fromConnectData(String topic, Schema schema, Object value) {
        return wrapping.checkIn(topic, null, delegate(converter -> converter.fromConnectData(topic, schema, value)));
    }

    @Override
    public byte[] fromConnectData(String topic, Headers headers, Schema schema, Object value) {
        return wrapping.checkIn(
                topic, headers, delegate(converter -> converter.fromConnectData(topic, headers, schema, value)));
    }

    @Override
    public SchemaAndValue toConnectData(String topic, byte[] value) {
        byte[] payload = wrapping.checkOut(topic, null, value);
        return delegate(converter -> converter.toConnectData(topic, payload));
    }

    /** Leaves the headers unchanged, because Connect builds a dead letter from them and the original value. */
    @Override
    public SchemaAndValue toConnectData(String topic, Headers headers, byte[] value) {
        byte[] payload = wrapping.checkOut(topic, headers, value);
        return delegate(converter -> converter.toConnectData(topic, headers, payload));
    }

    @Override
    public void close() {
        wrapping.close();
    }

    private <T> T delegate(Function<Converter, T> call) {
        Converter converter = wrapping.delegate();
        return Plugins.underLoaderOf(converter.getClass(), () -> call.apply(converter));
    }

    /** The default delegate. Connect's own ByteArrayConverter is not in its API jar. */
    private static final class Bytes implements Converter {
        @Override
        public void configure(Map<String, ?> properties, boolean isKey) {}

        @Override
        public byte[] fromConnectData(String topic, Schema schema, Object value) {
            if (value instanceof ByteBuffer buffer) {
                byte[] bytes = new byte[buffer.remaining()];
                buffer.get(buffer.position(), bytes);
                return bytes;
            }
            if (value == null || value instanceof byte[]) {
                return (byte[]) value;
            }
            throw new DataException("a " + value.getClass().getName() + " is not bytes: set claim.check.delegate");
        }

        @Override
        public SchemaAndValue toConnectData(String topic, byte[] value) {
            return new SchemaAndValue(Schema.OPTIONAL_BYTES_SCHEMA, value);
        }
    }
}
