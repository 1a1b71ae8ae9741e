package kafkaclaimcheck.spring;

import java.util.Map;
import java.util.Objects;
import java.util.function.Supplier;
import kafkaclaimcheck.ClaimCheckClients;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.kafka.core.ConsumerPostProcessor;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;

/**
 * Spring's own consumer factory, with the consumers of {@link ClaimCheckClients}.
 *
 * <p>If the value deserializer is an {@code ErrorHandlingDeserializer}, a record that cannot be resolved reaches the
 * container's error handler, with its reference as the data.
 *
 * @param <K> the type of the keys
 * @param <V> the type of the values
 */
public class ClaimCheckConsumerFactory<K, V> extends DefaultKafkaConsumerFactory<K, V> {
    // The superclass keeps these two to itself.
    private boolean configuresDeserializers = true;
    private String beanName = "not.managed.by.Spring";

    /**
     * Creates a factory for the deserializers that the properties name.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     */
    public ClaimCheckConsumerFactory(Map<String, Object> configs) {
        super(configs);
    }

    /**
     * Creates a factory whose clients share two deserializers.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys the deserializer for keys, or null for the one that the properties name
     * @param values the same for values
     */
    public ClaimCheckConsumerFactory(Map<String, Object> configs, Deserializer<K> keys, Deserializer<V> values) {
        super(configs, keys, values);
    }

    /**
     * Creates a factory that asks for the deserializers of each client.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys supplies the deserializer for keys
     * @param values the same for values
     */
    public ClaimCheckConsumerFactory(
            Map<String, Object> configs, Supplier<Deserializer<K>> keys, Supplier<Deserializer<V>> values) {
        super(configs, keys, values);
    }

    /**
     * Creates a factory that may leave its deserializers as they are.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys for keys
     * @param values for values
     * @param configures whether the factory configures them
     */
    public ClaimCheckConsumerFactory(
            Map<String, Object> configs, Deserializer<K> keys, Deserializer<V> values, boolean configures) {
        super(configs, keys, values, configures);
        configuresDeserializers = configures;
    }

    /**
     * Creates a factory that may leave its deserializers as they are.
     *
     * @param configs Kafka's properties, and the claim.check.* properties
     * @param keys for keys
     * @param values for values
     * @param configures whether the factory configures them
     */
    public ClaimCheckConsumerFactory(
            Map<String, Object> configs,
            Supplier<Deserializer<K>> keys,
            Supplier<Deserializer<V>> values,
            boolean configures) {
        super(configs, keys, values, configures);
        configuresDeserializers = configures;
    }

    @Override
    public void setBeanName(String name) {
        super.setBeanName(name);
        beanName = name;
    }

    @Override
    public void setConfigureDeserializers(boolean configures) {
        super.setConfigureDeserializers(configures);
        configuresDeserializers = configures;
    }

    @Override
    protected Consumer<K, V> createKafkaConsumer(Map<String, Object> configs) {
        checkBootstrap(configs);
        Deserializer<V> values =
                Objects.requireNonNullElseGet(configured(getValueDeserializer(), configs, false), () -> named(configs));
        ValueDeserializer<V> watched = ValueDeserializer.around(values);
        Consumer<K, V> raw =
                ClaimCheckClients.consumer(configs, configured(getKeyDeserializer(), configs, true), watched);

        String id =
                beanName + "." + raw.metrics().keySet().iterator().next().tags().get("client-id");
        getListeners().forEach(listener -> listener.consumerAdded(id, raw));
        watched.afterClose(() -> getListeners().forEach(listener -> listener.consumerRemoved(id, raw)));

        Consumer<K, V> consumer = raw;
        for (ConsumerPostProcessor<K, V> processor : getPostProcessors()) {
            consumer = processor.apply(consumer);
        }
        return consumer;
    }

    private <T> Deserializer<T> configured(Deserializer<T> deserializer, Map<String, Object> configs, boolean isKey) {
        if (deserializer != null && configuresDeserializers) {
            deserializer.configure(configs, isKey);
        }
        return deserializer;
    }

    @SuppressWarnings("unchecked")
    private Deserializer<V> named(Map<String, Object> configs) {
        String property = ConsumerConfig.VALUE_DESERIALIZER_CLASS_CONFIG;
        ConfigDef definition = new ConfigDef().define(property, ConfigDef.Type.CLASS, ConfigDef.Importance.HIGH, "");
        AbstractConfig config = new AbstractConfig(definition, configs, false);
        Deserializer<V> deserializer = config.getConfiguredInstance(property, Deserializer.class);
        deserializer.configure(config.originals(), false);
        return deserializer;
    }
}
