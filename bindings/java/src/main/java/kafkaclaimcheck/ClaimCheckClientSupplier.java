package kafkaclaimcheck;

import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.Configurable;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.KafkaClientSupplier;

/**
 * Gives Kafka Streams the clients of {@link ClaimCheckClients}. Your serdes stay as they are. State stores hold real
 * values, and topics and changelogs hold references.
 *
 * <p>Name it in {@code default.client.supplier}, or pass an instance to {@code KafkaStreams} or to Spring's {@code
 * StreamsBuilderFactoryBean.setClientSupplier}.
 */
public final class ClaimCheckClientSupplier implements KafkaClientSupplier, Configurable {
    private static final String BYPASSED =
            "with group.protocol=streams, Kafka Streams makes its own consumer, which would take references for data. Use group.protocol=classic";

    private volatile Map<String, ?> properties = Map.of();
    private volatile boolean hasMainConsumer;

    /** Creates a supplier that knows no deserialization exception handler until it is {@linkplain #configure configured}. */
    public ClaimCheckClientSupplier() {}

    /**
     * Creates a configured supplier. Streams configures only one that it has created itself.
     *
     * @param properties the job's properties
     */
    public ClaimCheckClientSupplier(Map<?, ?> properties) {
        configure(properties.entrySet().stream()
                .collect(Collectors.toMap(it -> it.getKey().toString(), Map.Entry::getValue)));
    }

    @Override
    public void configure(Map<String, ?> properties) {
        if (String.valueOf(properties.get("group.protocol")).strip().equalsIgnoreCase("streams")) {
            throw new ConfigException(BYPASSED);
        }
        this.properties = new HashMap<>(properties);
    }

    @Override
    public Admin getAdmin(Map<String, Object> config) {
        return Admin.create(config);
    }

    @Override
    public Producer<byte[], byte[]> getProducer(Map<String, Object> config) {
        Producer<byte[], byte[]> producer =
                WrappedProducer.create(config, new ByteArraySerializer(), new ByteArraySerializer());
        return hasMainConsumer || !properties.isEmpty() ? producer : new Guard(producer).as(Producer.class);
    }

    @Override
    public Consumer<byte[], byte[]> getConsumer(Map<String, Object> config) {
        hasMainConsumer = true;
        Caller.hideChangelogsOf(String.valueOf(config.get(ConsumerConfig.GROUP_ID_CONFIG)));
        return consumer(config, new ConsumerRole(false, false, StreamsHandler.of(properties)));
    }

    /** A changelog that the Serde wrote has references without the header. Skipping a record would corrupt the state. */
    @Override
    public Consumer<byte[], byte[]> getRestoreConsumer(Map<String, Object> config) {
        return consumer(config, new ConsumerRole(true, true, (record, failure) -> false));
    }

    @Override
    public Consumer<byte[], byte[]> getGlobalConsumer(Map<String, Object> config) {
        var handler = StreamsHandler.of(properties);
        return consumer(
                config,
                new ConsumerRole(
                        true, false, (record, failure) -> !new Caller().isRestore() && handler.test(record, failure)));
    }

    private static Consumer<byte[], byte[]> consumer(Map<String, Object> config, ConsumerRole role) {
        return WrappedConsumer.create(config, new ByteArrayDeserializer(), new ByteArrayDeserializer(), role);
    }

    /** An unconfigured supplier learns only afterwards that it was bypassed. Streams flushes before every commit. */
    private final class Guard extends Facade {
        private final Producer<byte[], byte[]> producer;

        Guard(Producer<byte[], byte[]> producer) {
            this.producer = producer;
        }

        @Override
        Object call(Method method, Object[] arguments) throws Throwable {
            if (!hasMainConsumer && Set.of("send", "flush", "initTransactions").contains(method.getName())) {
                throw new ClaimCheckError(new ConfigException(BYPASSED));
            }
            return forward(producer, method, arguments);
        }
    }
}
