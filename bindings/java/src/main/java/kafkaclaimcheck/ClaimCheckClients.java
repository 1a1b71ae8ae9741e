package kafkaclaimcheck;

import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Creates Kafka's own {@code Producer} and {@code Consumer}, for payloads of any size. Your serializers stay as they
 * are. The clients offload and resolve the bytes, several payloads at once, and keep every guarantee of Kafka's.
 */
public final class ClaimCheckClients {
    private ClaimCheckClients() {}

    /**
     * Creates a producer. Its {@code send} does not wait for the upload, and records keep their order.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @return the producer
     */
    public static <K, V> Producer<K, V> producer(Map<String, ?> config) {
        return producer(config, null, null);
    }

    /**
     * Creates a producer with serializers that you have configured. It closes them.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @param keys the serializer for keys, or null for the one that the properties name
     * @param values the same for values
     * @return the producer
     */
    public static <K, V> Producer<K, V> producer(Map<String, ?> config, Serializer<K> keys, Serializer<V> values) {
        return WrappedProducer.create(config, keys, values);
    }

    /**
     * Does the same for {@code Properties}.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @return the producer
     */
    public static <K, V> Producer<K, V> producer(Properties config) {
        return producer(config, null, null);
    }

    /**
     * Creates a producer with serializers that you have configured. It closes them.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @param keys the serializer for keys, or null for the one that the properties name
     * @param values the same for values
     * @return the producer
     */
    public static <K, V> Producer<K, V> producer(Properties config, Serializer<K> keys, Serializer<V> values) {
        return WrappedProducer.create(asMap(config), keys, values);
    }

    /**
     * Creates a consumer. Its {@code poll} returns the records whose payloads are ready, and no commit passes the others.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @return the consumer
     */
    public static <K, V> Consumer<K, V> consumer(Map<String, ?> config) {
        return consumer(config, null, null);
    }

    /**
     * Creates a consumer with deserializers that you have configured. It closes them.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @param keys the deserializer for keys, or null for the one that the properties name
     * @param values the same for values
     * @return the consumer
     */
    public static <K, V> Consumer<K, V> consumer(Map<String, ?> config, Deserializer<K> keys, Deserializer<V> values) {
        return WrappedConsumer.create(config, keys, values, ConsumerRole.APPLICATION);
    }

    /**
     * Does the same for {@code Properties}.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @return the consumer
     */
    public static <K, V> Consumer<K, V> consumer(Properties config) {
        return consumer(config, null, null);
    }

    /**
     * Creates a consumer with deserializers that you have configured. It closes them.
     *
     * @param <K> the type of the keys
     * @param <V> the type of the values
     * @param config Kafka's properties, and the {@linkplain kafkaclaimcheck claim.check.* properties}
     * @param keys the deserializer for keys, or null for the one that the properties name
     * @param values the same for values
     * @return the consumer
     */
    public static <K, V> Consumer<K, V> consumer(Properties config, Deserializer<K> keys, Deserializer<V> values) {
        return WrappedConsumer.create(asMap(config), keys, values, ConsumerRole.APPLICATION);
    }

    static Map<String, Object> asMap(Properties properties) {
        Map<String, Object> map = new HashMap<>();
        properties.stringPropertyNames().forEach(name -> map.put(name, properties.getProperty(name)));
        properties.forEach((name, value) -> map.put(name.toString(), value));
        return map;
    }
}
