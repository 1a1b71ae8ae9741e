package kafkaclaimcheck;

import java.io.Closeable;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Objects;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.errors.DataException;
import org.apache.kafka.connect.storage.Converter;

/**
 * Adds claim checks to Kafka Connect's sources and sinks. It wraps the converter that
 * {@code claim.check.delegate} names.
 *
 * <p>While the store is down or denies access, it logs a warning and retries, for sources and sinks alike. So {@code
 * errors.tolerance=all} skips no good record, unless {@code claim.check.timeout.ms} is set.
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
        wrapping.delegate().configure(wrapping.config().delegateSettings(), isKey);
    }

    @Override
    public byte[] fromConnectData(String topic, Schema schema, Object value) {
        return checkIn(topic, null, wrapping.delegate().fromConnectData(topic, schema, value));
    }

    @Override
    public byte[] fromConnectData(String topic, Headers headers, Schema schema, Object value) {
        return checkIn(topic, headers, wrapping.delegate().fromConnectData(topic, headers, schema, value));
    }

    @Override
    public SchemaAndValue toConnectData(String topic, byte[] value) {
        return wrapping.delegate().toConnectData(topic, wrapping.checkOut(topic, null, value));
    }

    /** Leaves the headers unchanged, because Connect builds a dead letter from them and the original value. */
    @Override
    public SchemaAndValue toConnectData(String topic, Headers headers, byte[] value) {
        return wrapping.delegate().toConnectData(topic, headers, wrapping.checkOut(topic, headers, value));
    }

    @Override
    public void close() {
        wrapping.close();
    }

    private byte[] checkIn(String topic, Headers headers, byte[] value) {
        if (!wrapping.mayCheckIn(value, headers)) {
            return value;
        }
        Body body = wrapping.engine().runUntilAvailable(Action.CHECK_IN, new Input(topic, value, headers));
        body.mark(headers);
        return body.value();
    }

    /** The default delegate. Connect's own ByteArrayConverter is not in its API jar. */
    private static final class Bytes implements Converter {
        @Override
        public void configure(Map<String, ?> properties, boolean isKey) {}

        @Override
        public byte[] fromConnectData(String topic, Schema schema, Object value) {
            if (value instanceof ByteBuffer buffer) {
                return Utils.toArray(buffer);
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
