package kafkaclaimcheck;

import java.util.Map;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Serializes with a delegate, and stores a value that is too large for Kafka. Keys and tombstones are left as they are.
 *
 * @param <T> the type that the delegate serializes
 */
public final class ClaimCheckSerializer<T> implements Serializer<T> {
    private final Wrapping<Serializer<T>> wrapping;

    /** Wraps the class that {@code claim.check.delegate} names. By default, values are byte arrays. */
    public ClaimCheckSerializer() {
        this(null);
    }

    /**
     * Wraps the given serializer. You must still call {@link #configure}, which also configures the delegate.
     *
     * @param delegate the serializer for payloads
     */
    public ClaimCheckSerializer(Serializer<T> delegate) {
        wrapping = new Wrapping<>(delegate);
    }

    @Override
    @SuppressWarnings("unchecked")
    public void configure(Map<String, ?> properties, boolean isKey) {
        wrapping.configure(properties, isKey, true, config -> {
            Object named = config.newDelegate(Serializer.class, Serde.class);
            Object delegate = named instanceof Serde<?> serde ? serde.serializer() : named;
            return (Serializer<T>) (delegate == null ? new ByteArraySerializer() : delegate);
        });
        wrapping.delegate().configure(wrapping.config().delegateSettings(), isKey);
    }

    @Override
    public byte[] serialize(String topic, T data) {
        return wrapping.checkIn(topic, null, wrapping.delegate().serialize(topic, data));
    }

    @Override
    public byte[] serialize(String topic, Headers headers, T data) {
        return wrapping.checkIn(topic, headers, wrapping.delegate().serialize(topic, headers, data));
    }

    @Override
    public void close() {
        wrapping.close();
    }
}
