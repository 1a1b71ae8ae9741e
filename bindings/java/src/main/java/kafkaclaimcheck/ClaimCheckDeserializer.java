package kafkaclaimcheck;

import java.util.Map;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;

/**
 * Resolves a reference, removes its header, and deserializes the payload with a delegate.
 *
 * <p>While the store is down or denies access, it logs and tries again, until its thread is interrupted or {@code
 * claim.check.timeout.ms} has passed. Any other failure is a {@link ClaimCheckException} at once.
 *
 * @param <T> what the delegate gives
 */
public final class ClaimCheckDeserializer<T> implements Deserializer<T> {
    private final Wrapping<Deserializer<T>> wrapping;

    /** Wraps the class that {@code claim.check.delegate} names, or byte arrays. */
    public ClaimCheckDeserializer() {
        this(null);
    }

    /**
     * Wraps this deserializer. {@link #configure} must still be called, and configures it too.
     *
     * @param delegate what turns bytes into a value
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
        return wrapping.delegate().deserialize(topic, checkOut(topic, null, data));
    }

    @Override
    public T deserialize(String topic, Headers headers, byte[] data) {
        return wrapping.delegate().deserialize(topic, headers, checkOut(topic, headers, data));
    }

    @Override
    public void close() {
        wrapping.close();
    }

    private byte[] checkOut(String topic, Headers headers, byte[] value) {
        Engine engine = wrapping.engine();
        if (engine == null) {
            return value;
        }
        Body body = engine.isReference(value, headers)
                ? engine.runUntilAvailable(Action.CHECK_OUT, new Input(topic, value, headers))
                : new Body(value, false);
        // Kafka Streams copies a record's headers to every record that is made from it.
        body.mark(headers);
        return body.value();
    }
}
