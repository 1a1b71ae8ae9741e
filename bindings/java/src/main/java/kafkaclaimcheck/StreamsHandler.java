package kafkaclaimcheck;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.function.BiPredicate;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.DeserializationExceptionHandler;
import org.apache.kafka.streams.errors.StreamsException;
import org.apache.kafka.streams.processor.TaskId;

/**
 * Applies a Streams job's {@code DeserializationExceptionHandler} to a record that cannot be resolved. Streams itself
 * calls it only when a serde throws.
 */
final class StreamsHandler implements BiPredicate<ConsumerRecord<byte[], byte[]>, ClaimCheckException> {
    private static final String PROPERTY = "deserialization.exception.handler";

    private final Map<String, ?> properties;
    private final Object handler;
    private final Method method;

    private StreamsHandler(Map<String, ?> properties, Object handler) {
        this.properties = properties;
        this.handler = handler;
        // The interface has had three methods, and its defaults work only with a context of Streams' own.
        method = Stream.of(handler.getClass().getMethods())
                .filter(it -> it.getName().matches("handle(Error)?") && it.getParameterCount() == 3)
                .filter(it -> it.getDeclaringClass() != DeserializationExceptionHandler.class)
                .min(Comparator.comparing((Method it) -> it.getName().equals("handle"))
                        .thenComparing(it -> it.getParameterTypes()[0].getSimpleName()))
                .orElseThrow(
                        () -> new ConfigException(PROPERTY, handler.getClass().getName(), "it handles nothing"));
    }

    /** Without a configured handler, nothing is skipped. */
    static BiPredicate<ConsumerRecord<byte[], byte[]>, ClaimCheckException> of(Map<String, ?> properties) {
        String name = properties.containsKey(PROPERTY) ? PROPERTY : "default." + PROPERTY;
        ConfigDef definition = new ConfigDef().define(name, ConfigDef.Type.CLASS, null, ConfigDef.Importance.LOW, "");
        Object handler = new AbstractConfig(definition, properties, false)
                .getConfiguredInstance(name, DeserializationExceptionHandler.class);
        return handler == null ? (record, failure) -> false : new StreamsHandler(properties, handler);
    }

    @Override
    @SuppressWarnings("unchecked")
    public boolean test(ConsumerRecord<byte[], byte[]> record, ClaimCheckException failure) {
        Object response;
        try {
            response = method.invoke(handler, context(record), record, failure);
            if (!(response instanceof Enum)) {
                send(
                        (List<ProducerRecord<byte[], byte[]>>) response.getClass()
                                .getMethod("deadLetterQueueRecords")
                                .invoke(response),
                        record);
                response = response.getClass().getMethod("result").invoke(response);
            }
        } catch (ReflectiveOperationException | ExecutionException | InterruptedException error) {
            StreamsException fatal =
                    new StreamsException("Cannot handle a record whose payload cannot be resolved", error);
            fatal.addSuppressed(failure);
            throw fatal;
        }
        return !((Enum<?>) response).name().equals("FAIL");
    }

    /** Sends them outside the job's transaction, and waits. So a dead letter can be repeated, but not lost. */
    private void send(List<ProducerRecord<byte[], byte[]>> deadLetters, ConsumerRecord<byte[], byte[]> original)
            throws ExecutionException, InterruptedException {
        if (deadLetters.isEmpty()) {
            return;
        }
        Map<String, Object> config =
                new StreamsConfig(properties).getProducerConfigs("claim-check-dead-letters-" + UUID.randomUUID());
        try (Producer<byte[], byte[]> producer =
                new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (ProducerRecord<byte[], byte[]> letter : deadLetters) {
                producer.send(CheckIns.with(letter, letter.value(), Arrays.equals(letter.value(), original.value())))
                        .get();
            }
        }
    }

    /** The record has reached no task, so the context knows only the record. */
    private Object context(ConsumerRecord<byte[], byte[]> record) {
        Class<?> type = method.getParameterTypes()[0];
        return Proxy.newProxyInstance(
                type.getClassLoader(), new Class<?>[] {type}, (proxy, asked, arguments) -> switch (asked.getName()) {
                    case "topic" -> record.topic();
                    case "partition" -> record.partition();
                    case "offset" -> record.offset();
                    case "timestamp" -> record.timestamp();
                    case "headers" -> record.headers();
                    case "sourceRawKey" -> record.key();
                    case "sourceRawValue" -> record.value();
                    case "taskId" -> new TaskId(-1, record.partition());
                    case "applicationId" -> properties.get(StreamsConfig.APPLICATION_ID_CONFIG);
                    case "processorNodeId", "toString" -> "claim-check";
                    default ->
                        throw new UnsupportedOperationException(
                                asked.getName() + " is not known for an unresolved record");
                });
    }
}
