package kafkaclaimcheck;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Collection;
import java.util.ConcurrentModificationException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetCommitCallback;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;

/** Kafka's {@code Consumer}, with {@link Backlogs} between the real one and the application. */
final class WrappedConsumer<K, V> extends Facade {
    /** Any thread may call these, even after {@code close}. */
    private static final Set<String> ANY_TIME =
            Set.of("wakeup", "registerMetricForSubscription", "unregisterMetricFromSubscription");

    private final ClientSetup setup;
    private final Consumer<byte[], byte[]> inner;
    private final List<ConsumerInterceptor<K, V>> interceptors;
    private final ClientMetrics metrics;
    private final Backlogs backlogs;
    private final Delivery<K, V> delivery;
    private final Commits commits;

    /** Kafka's own check for a second thread does not cover the backlogs. */
    private final ReentrantLock inUse = new ReentrantLock();

    private boolean isClosed;

    /** Whether the application is giving up its partitions, which commits nothing in Kafka's consumer. */
    private boolean isReassigning;

    private WrappedConsumer(
            ClientSetup setup, Deserializer<K> keyInstance, Deserializer<V> valueInstance, ConsumerRole role) {
        this.setup = setup;
        Map<String, Object> properties = setup.without(ConsumerConfig.INTERCEPTOR_CLASSES_CONFIG);
        if (Commits.hasGroup(setup)) {
            properties.put(ConsumerConfig.ENABLE_AUTO_COMMIT_CONFIG, false);
        }
        inner = setup.own(new KafkaConsumer<>(properties, setup.new Relay(), new ByteArrayDeserializer()));
        metrics = setup.own(ClientMetrics.ofConsumer(setup.learnClientId(inner.metrics())));
        Engine engine = setup.own(new Engine(setup.claimCheck, role.resolvesUnmarked()));
        Deserializer<K> keys = setup.deserializer(ConsumerConfig.KEY_DESERIALIZER_CLASS_CONFIG, keyInstance, true);
        Deserializer<V> values =
                setup.deserializer(ConsumerConfig.VALUE_DESERIALIZER_CLASS_CONFIG, valueInstance, false);
        if (values instanceof ClaimCheckDeserializer) {
            throw new ConfigException(
                    "This consumer resolves references itself. Use the delegate of ClaimCheckDeserializer in its place");
        }
        interceptors = setup.plugins(ConsumerConfig.INTERCEPTOR_CLASSES_CONFIG, ConsumerInterceptor.class);
        backlogs = new Backlogs(inner, engine, metrics);
        delivery = new Delivery<>(setup, backlogs, engine, metrics.counters, keys, values, role);
        commits = new Commits(setup, inner, backlogs, interceptors);
    }

    static <K, V> Consumer<K, V> create(
            Map<String, ?> properties, Deserializer<K> keys, Deserializer<V> values, ConsumerRole role) {
        ClientSetup setup = new ClientSetup(ConsumerConfig.configDef(), properties, "deserializer", keys, values);
        try {
            return new WrappedConsumer<>(setup, keys, values, role).as(Consumer.class);
        } catch (RuntimeException | Error failure) {
            setup.close();
            throw failure;
        }
    }

    @Override
    Object call(Method method, Object[] arguments) throws Throwable {
        if (ANY_TIME.contains(method.getName())) {
            return forward(inner, method, arguments);
        }
        if (method.getName().equals("metrics")) {
            return metrics.beside(inner.metrics());
        }
        if (!inUse.tryLock()) {
            throw new ConcurrentModificationException("KafkaConsumer is not safe for multi-threaded access");
        }
        try {
            return callAlone(method, arguments);
        } finally {
            inUse.unlock();
        }
    }

    @SuppressWarnings("unchecked")
    private Object callAlone(Method method, Object[] arguments) throws Throwable {
        if (isClosed && !method.getName().equals("close")) {
            throw new IllegalStateException("This consumer has already been closed.");
        }
        switch (method.getName()) {
            case "poll" -> {
                return poll(arguments[0] instanceof Long millis ? Duration.ofMillis(millis) : (Duration) arguments[0]);
            }
            case "position" -> {
                OptionalLong first = backlogs.firstOffset((TopicPartition) arguments[0]);
                return first.isPresent() ? first.getAsLong() : forward(inner, method, arguments);
            }
            case "currentLag" -> {
                return currentLag((TopicPartition) arguments[0]);
            }
            case "paused" -> {
                return backlogs.paused();
            }
            case "pause" -> backlogs.pause((Collection<TopicPartition>) arguments[0]);
            case "resume" -> backlogs.resume((Collection<TopicPartition>) arguments[0]);
            case "commitSync" ->
                commits.commitSync(argument(arguments, Map.class), argument(arguments, Duration.class));
            case "commitAsync" ->
                commits.commitAsync(argument(arguments, Map.class), argument(arguments, OffsetCommitCallback.class));
            case "seek" -> {
                forward(inner, method, arguments);
                backlogs.clear(List.of((TopicPartition) arguments[0]));
            }
            case "seekToBeginning", "seekToEnd" -> {
                forward(inner, method, arguments);
                Collection<TopicPartition> partitions = (Collection<TopicPartition>) arguments[0];
                backlogs.clear(partitions.isEmpty() ? inner.assignment() : partitions);
            }
            case "assign" -> {
                commits.commitIfDue();
                reassign(method, arguments);
            }
            case "unsubscribe" -> reassign(method, arguments);
            case "subscribe" -> subscribe(method, arguments);
            case "close" -> close(method, arguments);
            default -> {
                return forward(inner, method, arguments);
            }
        }
        return null;
    }

    private ConsumerRecords<K, V> poll(Duration timeout) {
        Deadline deadline = Deadline.after(timeout);
        do {
            commits.commitIfDue();
            // One thread waits for Kafka and for the store, so with a backlog it takes turns.
            boolean hasBacklog = !backlogs.awaited().isEmpty();
            boolean hasFetched =
                    backlogs.fetch(hasBacklog ? 0 : Math.min(deadline.millisLeft(), commits.millisUntilDue()));
            ConsumerRecords<K, V> records = delivery.next(hasFetched ? 0 : deadline.tick());
            if (records != null) {
                return Plugins.chain(interceptors, records, ConsumerInterceptor::onConsume);
            }
        } while (!deadline.hasPassed());
        return ConsumerRecords.empty();
    }

    private OptionalLong currentLag(TopicPartition partition) {
        OptionalLong unfetched = inner.currentLag(partition);
        int fetched = backlogs.size(partition);
        return fetched == 0 ? unfetched : OptionalLong.of(unfetched.orElse(0) + fetched);
    }

    private void subscribe(Method method, Object[] arguments) throws Throwable {
        Method withListener =
                Consumer.class.getMethod("subscribe", method.getParameterTypes()[0], ConsumerRebalanceListener.class);
        reassign(withListener, arguments[0], new Listener(argument(arguments, ConsumerRebalanceListener.class)));
    }

    private void reassign(Method method, Object... arguments) throws Throwable {
        isReassigning = true;
        try {
            forward(inner, method, arguments);
        } finally {
            isReassigning = false;
            Set<TopicPartition> assigned = inner.assignment();
            backlogs.remove(partition -> !assigned.contains(partition));
        }
    }

    private void close(Method method, Object[] arguments) throws Throwable {
        if (isClosed) {
            return;
        }
        try {
            commits.close(arguments.length == 0 ? null : timeoutIn(arguments[0]));
            forward(inner, method, arguments);
        } finally {
            isClosed = true;
            setup.close();
        }
    }

    /** Takes a {@code Duration}, or the {@code CloseOptions} of Kafka 4.1. Returns null if those have no timeout. */
    private static Duration timeoutIn(Object argument) throws ReflectiveOperationException {
        if (argument instanceof Duration timeout) {
            return timeout;
        }
        return (Duration)
                ((Optional<?>) argument.getClass().getMethod("timeout").invoke(argument)).orElse(null);
    }

    /** Drops a partition's backlog after the user's listener has run, so that it sees the true position. */
    private final class Listener implements ConsumerRebalanceListener {
        /** It may be null. */
        private final ConsumerRebalanceListener own;

        Listener(ConsumerRebalanceListener own) {
            this.own = own;
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            backlogs.remove(Set.copyOf(partitions)::contains);
            if (own != null) {
                own.onPartitionsAssigned(partitions);
            }
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            try {
                if (!isReassigning) {
                    commits.commitBeforeLeaving(null);
                }
                if (own != null) {
                    own.onPartitionsRevoked(partitions);
                }
            } finally {
                backlogs.giveUp(partitions);
            }
        }

        @Override
        public void onPartitionsLost(Collection<TopicPartition> partitions) {
            try {
                if (own != null) {
                    own.onPartitionsLost(partitions);
                }
            } finally {
                backlogs.giveUp(partitions);
            }
        }
    }
}
