package kafkaclaimcheck.spring;

import java.util.Map;
import java.util.function.Supplier;
import kafkaclaimcheck.ClaimCheckClients;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.Serializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.ProducerFactory;
import org.springframework.kafka.core.ProducerPostProcessor;

/**
 * Spring's own producer factory, with the producers of {@link ClaimCheckClients}.
 *
 * @param <K> the type of the keys
 * @param <V> the type of the values
 */
public class ClaimCheckProducerFactory<K, V> extends DefaultKafkaProducerFactory<K, V> {
    /**
     * Creates a factory for the serializers that the properties name.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     */
    public ClaimCheckProducerFactory(Map<String, Object> configs) {
        super(configs);
    }

    /**
     * Creates a factory whose clients share two serializers.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys the serializer for keys, or null for the one that the properties name
     * @param values the same for values
     */
    public ClaimCheckProducerFactory(Map<String, Object> configs, Serializer<K> keys, Serializer<V> values) {
        super(configs, keys, values);
    }

    /**
     * Creates a factory that asks for the serializers of each client.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys supplies the serializer for keys
     * @param values the same for values
     */
    public ClaimCheckProducerFactory(
            Map<String, Object> configs, Supplier<Serializer<K>> keys, Supplier<Serializer<V>> values) {
        super(configs, keys, values);
    }

    /**
     * Creates a factory that may leave its serializers as they are.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys for keys
     * @param values for values
     * @param configures whether the factory configures them
     */
    public ClaimCheckProducerFactory(
            Map<String, Object> configs, Serializer<K> keys, Serializer<V> values, boolean configures) {
        super(configs, keys, values, configures);
    }

    /**
     * Creates a factory that may leave its serializers as they are.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys for keys
     * @param values for values
     * @param configures whether the factory configures them
     */
    public ClaimCheckProducerFactory(
            Map<String, Object> configs,
            Supplier<Serializer<K>> keys,
            Supplier<Serializer<V>> values,
            boolean configures) {
        super(configs, keys, values, configures);
    }

    private ClaimCheckProducerFactory(DefaultKafkaProducerFactory<K, V> plain) {
        super(
                plain.getConfigurationProperties(),
                plain.getKeySerializerSupplier(),
                plain.getValueSerializerSupplier(),
                plain.isConfigureSerializers());
    }

    /** Spring's own copy, which a {@code KafkaTemplate} with overrides uses, would make plain producers. */
    @Override
    public ProducerFactory<K, V> copyWithConfigurationOverride(Map<String, Object> overrides) {
        var plain = (DefaultKafkaProducerFactory<K, V>) super.copyWithConfigurationOverride(overrides);
        var copy = new ClaimCheckProducerFactory<>(plain);
        if (plain.transactionCapable()) {
            copy.setTransactionIdPrefix(plain.getTransactionIdPrefix());
        }
        copy.setPhysicalCloseTimeout((int) plain.getPhysicalCloseTimeout().toSeconds());
        copy.setProducerPerThread(plain.isProducerPerThread());
        plain.getPostProcessors().forEach(copy::addPostProcessor);
        plain.getListeners().forEach(copy::addListener);
        return copy;
    }

    @Override
    protected Producer<K, V> createRawProducer(Map<String, Object> configs) {
        Producer<K, V> producer = ClaimCheckClients.producer(configs, getKeySerializer(), getValueSerializer());
        for (ProducerPostProcessor<K, V> processor : getPostProcessors()) {
            producer = processor.apply(producer);
        }
        return producer;
    }
}
