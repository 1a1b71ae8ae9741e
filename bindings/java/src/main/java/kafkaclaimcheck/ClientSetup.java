package kafkaclaimcheck;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;

/**
 * The properties of one wrapped client, and everything that it has to close.
 *
 * <p>Kafka's client sees only bytes. So the wrapper creates the user's serializers, interceptors and partitioner, as
 * that client would.
 */
final class ClientSetup implements AutoCloseable {
    final AbstractConfig config;
    final ClaimCheckConfig claimCheck;

    private final List<Object> owned = new CopyOnWriteArrayList<>();
    private Map<String, Object> overrides = Map.of();
    private volatile ClusterResource cluster;

    /** {@code role} is {@code serializer} or {@code deserializer}. An instance is null if the properties name its class. */
    ClientSetup(ConfigDef definition, Map<String, ?> properties, String role, Object forKeys, Object forValues) {
        Map<String, Object> complete = new HashMap<>(properties);
        complete.compute("key." + role, (name, named) -> forKeys == null ? named : forKeys.getClass());
        complete.compute("value." + role, (name, named) -> forValues == null ? named : forValues.getClass());
        config = new AbstractConfig(definition, complete, false);
        claimCheck = new ClaimCheckConfig(config.originals());
    }

    /** Returns the properties for a client of Kafka's own, with the variables of config providers resolved. */
    Map<String, Object> without(String... names) {
        Map<String, Object> properties = new HashMap<>(config.originals());
        List.of(names).forEach(properties::remove);
        properties.keySet().removeIf(name -> name.startsWith("claim.check.") || name.startsWith("config.providers"));
        return properties;
    }

    /** Learns the id that Kafka's client has been given or has made up, and passes it on to each plugin. */
    String learnClientId(Map<MetricName, ? extends Metric> metrics) {
        Stream<String> ids = metrics.keySet().stream().map(name -> name.tags().get("client-id"));
        String clientId = ids.filter(Objects::nonNull).findFirst().orElseThrow();
        overrides = Map.of("client.id", clientId);
        return clientId;
    }

    <T> Serializer<T> serializer(String property, Serializer<T> instance, boolean isKey) {
        Serializer<T> serializer = instance == null ? plugin(property, Serializer.class) : own(instance);
        if (instance == null) {
            serializer.configure(config.originals(overrides), isKey);
        }
        return serializer;
    }

    <T> Deserializer<T> deserializer(String property, Deserializer<T> instance, boolean isKey) {
        Deserializer<T> deserializer = instance == null ? plugin(property, Deserializer.class) : own(instance);
        if (instance == null) {
            deserializer.configure(config.originals(overrides), isKey);
        }
        return deserializer;
    }

    /** Returns null if the property is not set. */
    @SuppressWarnings("unchecked")
    <T> T plugin(String property, Class<? super T> type) {
        T plugin = (T) config.getConfiguredInstance(property, type, overrides);
        return plugin == null ? null : own(plugin);
    }

    @SuppressWarnings("unchecked")
    <T> List<T> plugins(String property, Class<? super T> type) {
        return config.getConfiguredInstances(property, type, overrides).stream()
                .map(plugin -> own((T) plugin))
                .toList();
    }

    <T> T own(T resource) {
        owned.add(resource);
        if (cluster != null && resource instanceof ClusterResourceListener listener) {
            listener.onUpdate(cluster);
        }
        return resource;
    }

    /** Returns null until Kafka's client has had metadata. */
    String clusterId() {
        return cluster == null ? null : cluster.clusterId();
    }

    /** Closes each resource once, the last first. */
    @Override
    public synchronized void close() {
        while (!owned.isEmpty()) {
            if (owned.remove(owned.size() - 1) instanceof AutoCloseable closeable) {
                Plugins.closeQuietly(closeable);
            }
        }
    }

    /** Serves Kafka's client as its key serializer or deserializer, and so hears which cluster it has reached. */
    final class Relay implements Serializer<byte[]>, Deserializer<byte[]>, ClusterResourceListener {
        @Override
        public void onUpdate(ClusterResource update) {
            cluster = update;
            for (Object resource : owned) {
                if (resource instanceof ClusterResourceListener listener) {
                    listener.onUpdate(update);
                }
            }
        }

        @Override
        public byte[] serialize(String topic, byte[] key) {
            return key;
        }

        @Override
        public byte[] deserialize(String topic, byte[] key) {
            return key;
        }

        @Override
        public void configure(Map<String, ?> properties, boolean isKey) {}

        @Override
        public void close() {}
    }
}
