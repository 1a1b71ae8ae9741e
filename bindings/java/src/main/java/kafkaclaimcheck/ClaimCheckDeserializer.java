package kafkaclaimcheck;

import java.util.Map;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;

/**
 * Resolves a reference, removes its header, and deserializes the payload with a delegate.
 *
 * <p>While the store is down, it logs a warning and retries. A failure that needs an operator, such as a wrong key,
 * throws a {@link ClaimCheckError}. A fault of the record throws a {@link ClaimCheckException}.
 *
 * @param <T> the type that the delegate returns
 */
public final class ClaimCheckDeserializer<T> implements Deserializer<T> {
    private final Wrapping<Deserializer<T>> wrapping;

    /** Wraps the class that {@code claim.check.delegate} names. By default, values are byte arrays. */
    public ClaimCheckDeserializer() {
        this(null);
    }

    /**
     * Wraps the given deserializer. You must still call {@link #configure}, which also configures the delegate.
     *
     * @param delegate the deserializer for payloads
     */
    public ClaimCheckDeserializer(Deserializer<T> delegate) {
        wrapping = new Wrapping<>(delegate);
    }

    @Override
    @SuppressWarnings("unchecked")
    public void configure(Map<String, ?> properties, boolean isKey) {
        wrapping.configure(properties, isKey, true, config -> {
            Object named = config.newDelegate(Deserializer.class, Serde.class);
            Object delegate = named instanceof Serde<?> serde ? serde.deserializer() : named;
            return (Deserializer<T>) (delegate == null ? new ByteArrayDeserializer() : delegate);
        });
        wrapping.delegate().configure(wrapping.config().delegateSettings(), isKey);
    }

    @Override
    public T deserialize(String topic, byte[] data) {
        return wrapping.delegate().deserialize(topic, wrapping.checkOut(topic, null, data));
    }

    @Override
    public T deserialize(String topic, Headers headers, byte[] data) {
        Deserializer<T> delegate = wrapping.delegate();
        if (!Marker.isOn(headers) || wrapping.isForKeys() || !new Caller().passesOwnHeaders()) {
            return delegate.deserialize(topic, headers, wrapping.checkOut(topic, null, data));
        }
        byte[] payload = wrapping.checkOut(topic, headers, data);
        // Kafka Streams copies a record's headers to every record that is made from it, so the marker must go.
        Marker.set(headers, false);
        try {
            return delegate.deserialize(topic, headers, payload);
        } catch (Exception rejection) {
            // A dead letter is made of these headers and the reference.
            Marker.set(headers, true);
            throw rejection;
        }
    }

    @Override
    public void close() {
        wrapping.close();
    }
}
