package kafkaclaimcheck;

import java.util.Map;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serializer;

/**
 * A {@link ClaimCheckSerializer} and a {@link ClaimCheckDeserializer}, for Kafka Streams.
 *
 * @param <T> the type of the delegate's values
 */
public final class ClaimCheckSerde<T> implements Serde<T> {
    private final Serializer<T> serializer;
    private final Deserializer<T> deserializer;

    /** Wraps the serde that {@code claim.check.delegate} names. By default, values are byte arrays. */
    public ClaimCheckSerde() {
        serializer = new ClaimCheckSerializer<>();
        deserializer = new ClaimCheckDeserializer<>();
    }

    /**
     * Wraps the given serde. You must still call {@link #configure}, which also configures the delegate.
     *
     * @param delegate the serde for payloads
     */
    public ClaimCheckSerde(Serde<T> delegate) {
        serializer = new ClaimCheckSerializer<>(delegate.serializer());
        deserializer = new ClaimCheckDeserializer<>(delegate.deserializer());
    }

    @Override
    public void configure(Map<String, ?> properties, boolean isKey) {
        serializer.configure(properties, isKey);
        deserializer.configure(properties, isKey);
    }

    @Override
    public Serializer<T> serializer() {
        return serializer;
    }

    @Override
    public Deserializer<T> deserializer() {
        return deserializer;
    }

    @Override
    public void close() {
        serializer.close();
        deserializer.close();
    }
}
