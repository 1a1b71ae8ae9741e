package kafkaclaimcheck;

import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.BufferExhaustedException;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.TransactionAbortedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("servers")
public class ProducerTest {
    @TempDir
    Path folder;

    private static List<String> keys(List<ConsumerRecord<String, byte[]>> records) {
        return records.stream().map(ConsumerRecord::key).toList();
    }

    @Test
    void uploadsOverlapWhileRecordsAndCallbacksKeepTheirOrder() throws Exception {
        String topic = topic();
        String other = topic();
        List<String> called = new CopyOnWriteArrayList<>();
        List<String> keys = IntStream.range(0, 20)
                .mapToObj(index -> "" + (index % 2 * 2_000 + index))
                .toList();
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            try (Producer<String, byte[]> producer = ClaimCheckClients.producer(client(store))) {
                outage.hold();
                for (String key : keys) {
                    byte[] value = payload(Integer.parseInt(key));
                    producer.send(
                            new ProducerRecord<>(topic, key, value), (metadata, failure) -> called.add(key + failure));
                    Arrays.fill(value, (byte) 0);
                }
                until(() -> outage.held.get() == 10);
                producer.send(new ProducerRecord<>(other, "another topic flows", payload(1)))
                        .get();
                outage.release();
                producer.flush();
                assertEquals(keys.stream().map(key -> key + null).toList(), called);
                assertEquals(10, metric(producer.metrics(), "offloaded-records-total"));
                assertTrue(metric(producer.metrics(), "transfers-total") >= 10);
            }
            var records = read(store, topic, keys.size());
            assertEquals(keys, keys(records));
            records.forEach(record -> assertArrayEquals(payload(Integer.parseInt(record.key())), record.value()));
        }
    }

    @Test
    void aTransactionWaitsForItsUploadsAndCannotCommitWithoutThem() throws Exception {
        String topic = topic();
        try (Outage outage = new Outage();
                Producer<String, byte[]> producer =
                        ClaimCheckClients.producer(client(outage.store(), "transactional.id", topic))) {
            producer.initTransactions();
            assertThrows(
                    IllegalStateException.class,
                    () -> producer.send(new ProducerRecord<>(topic, "outside", payload(2_000))));

            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, "beside the denied", payload(1)));
            outage.status = 403;
            var denied = producer.send(new ProducerRecord<>(topic, "denied", payload(2_000)));
            assertEquals(
                    "Denied",
                    cause(ClaimCheckException.class, assertThrows(KafkaException.class, producer::commitTransaction))
                            .kind());
            assertThrows(ExecutionException.class, denied::get);
            producer.abortTransaction();

            producer.beginTransaction();
            outage.status = 503;
            var aborted = producer.send(new ProducerRecord<>(topic, "aborted", payload(2_000)));
            producer.send(new ProducerRecord<>(topic, "behind the aborted", payload(1)));
            producer.abortTransaction();
            cause(TransactionAbortedException.class, assertThrows(ExecutionException.class, aborted::get));

            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, "late", payload(2_000)));
            producer.send(new ProducerRecord<>(topic, "last", payload(1)));
            FutureTask<?> ending = new FutureTask<>(() -> {
                outage.endAfterRetries();
                return true;
            });
            new Thread(ending).start();
            producer.commitTransaction();
            assertEquals(List.of("late", "last"), keys(raw(topic, 2)));
        }
    }

    @Test
    void everyRecordThatTheStoreNeverTakesFailsItsCallback() throws Exception {
        String topic = topic();
        List<Class<?>> failures = new CopyOnWriteArrayList<>();
        Callback callback = (metadata, failure) -> failures.add(failure.getClass());
        try (Outage outage = new Outage()) {
            outage.status = 503;
            Map<String, Object> config =
                    client(outage.store(), "delivery.timeout.ms", 1_500, "request.timeout.ms", 1_000);
            try (Producer<String, byte[]> producer = ClaimCheckClients.producer(config)) {
                producer.send(new ProducerRecord<>(topic, payload(2_000)), callback);
            }
            Producer<String, byte[]> producer = ClaimCheckClients.producer(
                    client(outage.store(), "max.block.ms", 2_000, ".batch.memory.budget", "1MiB"));
            until(() -> knowsPartitions(producer, topic));
            producer.send(new ProducerRecord<>(topic, payload(MIB)), callback);
            producer.send(new ProducerRecord<>(topic, payload(MIB)), callback);
            producer.close(Duration.ofMillis(100));
            until(() -> failures.size() == 3);
            assertEquals(
                    List.of(TimeoutException.class, BufferExhaustedException.class, KafkaException.class), failures);
            assertThrows(IllegalStateException.class, () -> producer.send(new ProducerRecord<>(topic, payload(1))));
        }
    }

    private static boolean knowsPartitions(Producer<?, ?> producer, String topic) {
        try {
            return !producer.partitionsFor(topic).isEmpty();
        } catch (TimeoutException slow) {
            return false;
        }
    }

    @Test
    void theKeyCountsAndCleanupKnowsTheFolder() throws Exception {
        String topic = topic();
        Map<String, Object> config = client(folder(folder));
        config.remove("claim.check.threshold");
        try (Producer<String, byte[]> producer = ClaimCheckClients.producer(config)) {
            producer.send(new ProducerRecord<>(topic, "k".repeat(500_000), payload(900_000)))
                    .get();
        }
        Path day = files(folder).get(0).getParent().getParent();
        String topicId = admin().describeTopics(List.of(topic))
                .allTopicNames()
                .get()
                .get(topic)
                .topicId()
                .toString();
        assertTrue(Files.exists(
                day.resolve("_writer." + admin().describeCluster().clusterId().get() + "." + topicId)));
        assertFalse(Files.exists(day.resolve("_writer.unknown")));
    }

    @Test
    void pluginsSeeTheUsersObjects() throws Exception {
        String topic = topic(3, Map.of());
        List<String> seen = new CopyOnWriteArrayList<>();
        Properties config = new Properties();
        config.putAll(
                client(folder(folder), "seen", seen, "interceptor.classes", Plugin.class.getName(), "group.id", topic));
        config.putAll(
                Map.of("value.serializer", StringSerializer.class, "value.deserializer", StringDeserializer.class));
        config.put("partitioner.class", Plugin.class);
        try (Producer<String, String> producer = ClaimCheckClients.producer(config)) {
            assertEquals(
                    2,
                    producer.send(new ProducerRecord<>(topic, "x".repeat(2_000)))
                            .get()
                            .partition());
        }
        try (Consumer<String, String> consumer = ClaimCheckClients.consumer(config)) {
            consumer.assign(List.of(new TopicPartition(topic, 2)));
            poll(consumer, 1);
        }
        assertEquals(List.of("send 2000", "partition 2000", "acknowledged 0", "consume 2000", "commit 1"), seen);
    }

    public static final class Plugin
            implements ProducerInterceptor<String, String>, ConsumerInterceptor<String, String>, Partitioner {
        private List<String> seen;

        @Override
        @SuppressWarnings("unchecked")
        public void configure(Map<String, ?> config) {
            seen = (List<String>) config.get("seen");
        }

        @Override
        public ProducerRecord<String, String> onSend(ProducerRecord<String, String> record) {
            seen.add("send " + record.value().length());
            return record;
        }

        @Override
        public int partition(String topic, Object key, byte[] keyBytes, Object value, byte[] bytes, Cluster cluster) {
            seen.add("partition " + ((String) value).length());
            return cluster.availablePartitionsForTopic(topic).size() - 1;
        }

        @Override
        public void onAcknowledgement(RecordMetadata metadata, Exception failure) {
            seen.add("acknowledged " + metadata.offset());
        }

        @Override
        public ConsumerRecords<String, String> onConsume(ConsumerRecords<String, String> records) {
            records.forEach(record -> seen.add("consume " + record.value().length()));
            return records;
        }

        @Override
        public void onCommit(Map<TopicPartition, OffsetAndMetadata> offsets) {
            offsets.values().forEach(offset -> seen.add("commit " + offset.offset()));
        }

        @Override
        public void close() {}
    }
}
