package kafkaclaimcheck;

import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import kafkaclaimcheck.spring.ClaimCheckConsumerFactory;
import kafkaclaimcheck.spring.ClaimCheckProducerFactory;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Deserializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.serializer.ErrorHandlingDeserializer;
import org.springframework.util.backoff.FixedBackOff;

@Tag("servers")
@Tag("from-3.9")
class SpringTest {
    @TempDir
    Path folder;

    private static KafkaMessageListenerContainer<String, byte[]> listen(
            ConsumerFactory<String, byte[]> consumers,
            String topic,
            DefaultErrorHandler errors,
            MessageListener<String, byte[]> listener) {
        ContainerProperties properties = new ContainerProperties(topic);
        properties.setGroupId(topic);
        properties.setMessageListener(listener);
        properties.setPollTimeout(100);
        var container = new KafkaMessageListenerContainer<>(consumers, properties);
        container.setCommonErrorHandler(errors);
        container.start();
        return container;
    }

    @Test
    void containersLoseNothingThroughAnOutageARebalanceAPoisonRecordAndAnErasure() throws Exception {
        String topic = topic(2, Map.of());
        String dead = topic();
        try (Outage outage = new Outage()) {
            Map<String, Object> config = client(outage.store(), "heartbeat.interval.ms", 200);
            int poison = 2_001;
            int rejected = 2_004;
            sendSizes(config, topic, 0, 2_000, poison, 2_002, 2_003, rejected, 1);
            sendSizes(config, topic, 1, 2, 3_000, 3);
            var raw = raw(topic, 6);
            outage.erase(raw.get(2).value());
            outage.refuse(raw.get(3).value(), 403, "InvalidObjectState");

            var producers = new ClaimCheckProducerFactory<String, byte[]>(config);
            var template = new KafkaTemplate<>(producers, Map.of("linger.ms", 0));
            var recoverer = new DeadLetterPublishingRecoverer(template, (record, error) -> new TopicPartition(dead, 0));
            Deserializer<byte[]> picky = (name, data) -> data.length == rejected ? new byte[-1] : data;
            var consumers =
                    new ClaimCheckConsumerFactory<String, byte[]>(config, null, new ErrorHandlingDeserializer<>(picky));
            List<String> open = new CopyOnWriteArrayList<>();
            consumers.addListener(new ConsumerFactory.Listener<>() {
                @Override
                public void consumerAdded(String id, Consumer<String, byte[]> consumer) {
                    open.add(id);
                }

                @Override
                public void consumerRemoved(String id, Consumer<String, byte[]> consumer) {
                    open.remove(id);
                }
            });
            Set<Integer> handled = ConcurrentHashMap.newKeySet();
            MessageListener<String, byte[]> listener = record -> {
                assertArrayEquals(payload(Integer.parseInt(record.key())), record.value());
                if (record.value().length == poison) {
                    throw new IllegalStateException("poison");
                }
                handled.add(record.value().length);
            };

            outage.status = 503;
            var first = listen(consumers, topic, new DefaultErrorHandler(recoverer, new FixedBackOff(0, 2)), listener);
            until(() -> handled.contains(2) && outage.refused.get() > 0);
            var second = listen(consumers, topic, new DefaultErrorHandler(recoverer, new FixedBackOff(0, 2)), listener);
            try {
                until(() -> Stream.of(first, second)
                        .allMatch(it -> it.getAssignedPartitions() != null
                                && it.getAssignedPartitions().size() == 1));
                outage.status = 0;
                until(() -> committed(topic, new TopicPartition(topic, 0)) == 6
                        && committed(topic, new TopicPartition(topic, 1)) == 3);
                assertEquals(2, open.size());
            } finally {
                first.stop();
                second.stop();
                template.destroy();
            }
            assertEquals(List.of(Set.of(2_000, 1, 2, 3_000, 3), List.of()), List.of(handled, open));

            var letters = raw(dead, 3);
            assertEquals(
                    List.of("2001", "2003", "2004"),
                    letters.stream().map(ConsumerRecord::key).toList());
            assertTrue(letters.stream().allMatch(letter -> isMarked(letter.headers())));
            assertArrayEquals(raw.get(3).value(), letters.get(1).value(), "an unresolved record keeps its reference");
            try (PayloadStore store = new PayloadStore(config)) {
                assertArrayEquals(
                        payload(poison), store.checkOut(letters.get(0)).value());
                assertArrayEquals(
                        payload(rejected), store.checkOut(letters.get(2)).value());
            }
        }
    }

    @Test
    void retriesDownloadNothingAgain() throws Exception {
        for (boolean isWrapped : List.of(false, true)) {
            String topic = topic();
            try (Outage outage = new Outage()) {
                Map<String, Object> config = client(outage.store(), "fetch.max.wait.ms", 10);
                sendSizes(
                        config,
                        topic,
                        0,
                        IntStream.generate(() -> 2 * MIB).limit(20).toArray());
                ConsumerFactory<String, byte[]> consumers = isWrapped
                        ? new ClaimCheckConsumerFactory<>(config)
                        : new DefaultKafkaConsumerFactory<>(
                                with(config, "value.deserializer", ClaimCheckDeserializer.class));
                var container = listen(consumers, topic, new DefaultErrorHandler((record, error) -> {}), record -> {
                    if (record.offset() == 0) {
                        throw new IllegalStateException("poison");
                    }
                });
                until(() -> committed(topic, new TopicPartition(topic, 0)) == 20);
                container.stop();
                assertEquals(40 * MIB, outage.downloaded.get());
            }
        }
    }

    @Test
    void aFullHeapIsNotBlamedOnARecord() throws Exception {
        String topic = topic();
        send(folder(folder), Collections.nCopies(12, new ProducerRecord<>(topic, "key", payload(8 * MIB))));
        String output = succeed("-Xmx64m", SmallHeap.class.getName(), folder.toString(), topic);
        assertTrue(output.contains("OutOfMemoryError") && !output.contains("treated as bad"), output);
    }

    static final class SmallHeap {
        public static void main(String[] arguments) throws Exception {
            var deserializer = new ErrorHandlingDeserializer<>(new ClaimCheckDeserializer<byte[]>());
            var consumers = new DefaultKafkaConsumerFactory<String, byte[]>(
                    client(folder(Path.of(arguments[0]))), null, deserializer);
            AtomicInteger done = new AtomicInteger();
            var errors = new DefaultErrorHandler(
                    (record, error) -> System.out.println("treated as bad " + done.incrementAndGet()));
            var container = listen(consumers, arguments[1], errors, record -> done.incrementAndGet());
            until(() -> !container.isRunning() || done.get() == 12);
            System.exit(0);
        }
    }
}
