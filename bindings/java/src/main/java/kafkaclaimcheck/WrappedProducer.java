package kafkaclaimcheck;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.PartitionInfo;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.SerializationException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.TransactionAbortedException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serializer;

/** Kafka's {@code Producer}, around an {@link Outbox}. It runs the user's plugins, and makes other calls wait for uploads. */
final class WrappedProducer<K, V> extends Facade {
    /** The cluster as a partitioner sees it, and the metadata that it was made from. */
    private record View(List<PartitionInfo> partitions, Cluster cluster) {}

    private static final long CALLBACKS_WITHIN_MILLIS = 1_000;
    private static final boolean ACKNOWLEDGES_WITH_HEADERS = Stream.of(ProducerInterceptor.class.getMethods())
            .anyMatch(method -> method.getName().equals("onAcknowledgement") && method.getParameterCount() == 3);

    private final ClientSetup setup;
    private final Producer<byte[], byte[]> inner;
    private final Serializer<K> keys;
    private final Serializer<V> values;
    private final List<ProducerInterceptor<K, V>> interceptors;
    private final Partitioner partitioner;
    private final Map<String, View> views = new ConcurrentHashMap<>();
    private final ClientMetrics metrics;
    private final Outbox outbox;
    private final boolean isTransactional;
    private final Runnable requireTransaction = this::requireTransaction;
    private volatile boolean isInTransaction;
    private volatile boolean isClosed;

    private WrappedProducer(ClientSetup setup, Serializer<K> keys, Serializer<V> values) {
        this.setup = setup;
        Map<String, Object> properties =
                setup.without(ProducerConfig.INTERCEPTOR_CLASSES_CONFIG, ProducerConfig.PARTITIONER_CLASS_CONFIG);
        inner = new KafkaProducer<>(properties, setup.new Relay(), new ByteArraySerializer());
        setup.own((AutoCloseable) () -> inner.close(Duration.ZERO));
        String clientId = setup.learnClientId(inner.metrics());
        this.keys = setup.serializer(ProducerConfig.KEY_SERIALIZER_CLASS_CONFIG, keys, true);
        this.values = setup.serializer(ProducerConfig.VALUE_SERIALIZER_CLASS_CONFIG, values, false);
        interceptors = setup.plugins(ProducerConfig.INTERCEPTOR_CLASSES_CONFIG, ProducerInterceptor.class);
        partitioner = setup.plugin(ProducerConfig.PARTITIONER_CLASS_CONFIG, Partitioner.class);
        metrics = setup.own(ClientMetrics.ofProducer(clientId));
        outbox = new Outbox(inner, setup, clientId, metrics.counters);
        isTransactional = setup.config.getString(ProducerConfig.TRANSACTIONAL_ID_CONFIG) != null;
    }

    static <K, V> Producer<K, V> create(Map<String, ?> properties, Serializer<K> keys, Serializer<V> values) {
        ClientSetup setup = new ClientSetup(ProducerConfig.configDef(), properties, "serializer", keys, values);
        try {
            return new WrappedProducer<>(setup, keys, values).as(Producer.class);
        } catch (RuntimeException | Error failure) {
            setup.close();
            throw failure;
        }
    }

    @Override
    @SuppressWarnings("unchecked")
    Object call(Method method, Object[] arguments) throws Throwable {
        switch (method.getName()) {
            case "send" -> {
                return send((ProducerRecord<K, V>) arguments[0], arguments.length > 1 ? (Callback) arguments[1] : null);
            }
            case "metrics" -> {
                return metrics.beside(inner.metrics());
            }
            case "flush" -> flush();
            case "beginTransaction" -> beginTransaction();
            case "commitTransaction" -> commitTransaction();
            case "abortTransaction" -> abortTransaction();
            case "close" ->
                close(Objects.requireNonNullElse(
                        argument(arguments, Duration.class), Duration.ofMillis(Long.MAX_VALUE)));
            default -> {
                return forward(inner, method, arguments);
            }
        }
        return null;
    }

    private Future<RecordMetadata> send(ProducerRecord<K, V> original, Callback own) {
        ProducerRecord<K, V> record = Plugins.chain(interceptors, original, ProducerInterceptor::onSend);
        Callback callback = interceptors.isEmpty()
                ? own
                : (metadata, failure) -> {
                    acknowledge(metadata, failure, record.headers());
                    if (own != null) {
                        own.onCompletion(metadata, failure);
                    }
                };
        try {
            if (isClosed) {
                throw new IllegalStateException("Cannot perform operation after producer has been closed");
            }
            byte[] key = serialize(keys, record, record.key());
            byte[] value = serialize(values, record, record.value());
            Integer partition = record.partition() == null && partitioner != null
                    ? partition(record, key, value)
                    : record.partition();
            return outbox.send(
                    new ProducerRecord<>(record.topic(), partition, record.timestamp(), key, value, record.headers()),
                    callback,
                    requireTransaction);
        } catch (ApiException failure) {
            // Kafka's producer reports this kind through the future, and throws the others.
            Outcome outcome = new Outcome(record, callback);
            outbox.fail(outcome, failure);
            return outcome;
        } catch (RuntimeException failure) {
            acknowledge(Outcome.nowhere(record), failure, record.headers());
            throw failure;
        }
    }

    private static <T> byte[] serialize(Serializer<T> serializer, ProducerRecord<?, ?> record, T data) {
        try {
            return serializer.serialize(record.topic(), record.headers(), data);
        } catch (ClassCastException error) {
            throw new SerializationException(
                    serializer.getClass().getName() + " cannot serialize a "
                            + data.getClass().getName(),
                    error);
        }
    }

    private Integer partition(ProducerRecord<K, V> record, byte[] key, byte[] value) {
        List<PartitionInfo> partitions = inner.partitionsFor(record.topic());
        View view = views.get(record.topic());
        if (view == null || view.partitions() != partitions) {
            Set<Node> nodes = new HashSet<>();
            for (PartitionInfo partition : partitions) {
                nodes.addAll(Arrays.asList(partition.replicas()));
                nodes.add(partition.leader());
            }
            nodes.remove(null);
            view = new View(partitions, new Cluster(setup.clusterId(), nodes, partitions, Set.of(), Set.of()));
            views.put(record.topic(), view);
        }
        return partitioner.partition(record.topic(), record.key(), key, record.value(), value, view.cluster());
    }

    private void acknowledge(RecordMetadata metadata, Exception failure, Headers headers) {
        Plugins.notifyAll(interceptors, interceptor -> {
            if (ACKNOWLEDGES_WITH_HEADERS) {
                interceptor.onAcknowledgement(metadata, failure, headers);
            } else {
                interceptor.onAcknowledgement(metadata, failure);
            }
        });
    }

    private void flush() {
        if (outbox.queue.isInCallback()) {
            throw new KafkaException("flush() inside a callback is not permitted, because it may lead to deadlock.");
        }
        outbox.queue.await(Deadline.after(-1));
        inner.flush();
    }

    /** A record that waited outside a transaction would slip into the next one. */
    private void requireTransaction() {
        if (isTransactional && !isInTransaction) {
            throw new IllegalStateException("Cannot send a record outside a transaction: call beginTransaction first");
        }
    }

    private void beginTransaction() {
        inner.beginTransaction();
        outbox.forgetFailure();
        isInTransaction = true;
    }

    private void commitTransaction() {
        if (isInTransaction) {
            awaitHandOver();
            if (outbox.unseenFailure() != null) {
                throw new KafkaException(
                        "Cannot commit, because a record has failed. Abort the transaction", outbox.unseenFailure());
            }
        }
        inner.commitTransaction();
        isInTransaction = false;
    }

    private void abortTransaction() {
        if (isInTransaction) {
            outbox.queue.cancelAll(new TransactionAbortedException());
            awaitHandOver();
        }
        inner.abortTransaction();
        isInTransaction = false;
    }

    private void awaitHandOver() {
        long millis = setup.config.getLong(ProducerConfig.MAX_BLOCK_MS_CONFIG);
        if (!outbox.queue.await(Deadline.after(millis))) {
            throw new TimeoutException("Records of the transaction are still waiting after max.block.ms, " + millis);
        }
    }

    private void close(Duration timeout) {
        boolean isInCallback = outbox.queue.isInCallback();
        Deadline deadline = Deadline.after(isInCallback ? Duration.ZERO : timeout);
        isClosed = true;
        boolean isGraceful = false;
        try {
            isGraceful = outbox.queue.await(deadline);
        } finally {
            outbox.queue.close(new KafkaException("Producer is closed forcefully."));
            try {
                inner.close(Duration.ofMillis(isGraceful ? deadline.millisLeft() : 0));
                // The callbacks of cancelled records run before this returns, as Kafka's own do.
                outbox.queue.await(Deadline.after(isInCallback ? 0 : CALLBACKS_WITHIN_MILLIS));
            } finally {
                setup.close();
            }
        }
    }
}
