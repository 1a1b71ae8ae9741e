package kafkaclaimcheck;

import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import javax.management.ObjectName;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordDeserializationException;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.Deserializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("servers")
class ConsumerTest {
    @TempDir
    Path folder;

    private static List<Integer> sizes(List<ConsumerRecord<String, byte[]>> records) {
        for (var record : records) {
            assertArrayEquals(payload(Integer.parseInt(record.key())), record.value());
            assertFalse(isMarked(record.headers()));
        }
        return records.stream().map(record -> record.value().length).toList();
    }

    private static void pollNothingUntil(Consumer<?, ?> consumer, Callable<Boolean> condition) throws Exception {
        while (!condition.call()) {
            assertEquals(0, consumer.poll(Duration.ofMillis(50)).count());
        }
    }

    @Test
    void anOutageDelaysOnlyItsPartitionAndNothingIsCommittedPastIt() throws Exception {
        outage();
    }

    @Test
    @Tag("from-4.0")
    void soItIsInTheNewGroupProtocol() throws Exception {
        outage("group.protocol", "consumer");
    }

    private void outage(Object... settings) throws Exception {
        String topic = topic(2, Map.of());
        TopicPartition stuck = new TopicPartition(topic, 0);
        try (Outage outage = new Outage()) {
            Map<String, Object> config = with(
                    client(outage.store(), "group.id", topic, "client.id", topic, "auto.commit.interval.ms", 100),
                    settings);
            sendSizes(config, topic, 0, 1, 2_000, 2, 2_001);
            outage.status = 503;
            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                consumer.subscribe(List.of(topic));
                assertEquals(List.of(1), sizes(poll(consumer, 1)));
                pollNothingUntil(
                        consumer,
                        () -> committed(topic, stuck) >= 0
                                && metric(consumer.metrics(), "partition-blocked-seconds") > 0);
                sendSizes(config, topic, 1, 3);
                assertEquals(List.of(3), sizes(poll(consumer, 1)));

                assertEquals(
                        List.of(1L, 3L, Set.of()),
                        List.of(
                                consumer.position(stuck),
                                consumer.currentLag(stuck).orElseThrow(),
                                consumer.paused()));
                consumer.commitAsync();
                consumer.commitSync();
                assertEquals(1, committed(topic, stuck));
                ObjectName bean =
                        new ObjectName("kafka.consumer:type=claim-check-metrics,client-id=%s,topic=%s,partition=0"
                                .formatted(topic, topic));
                assertEquals(
                        3.0,
                        ManagementFactory.getPlatformMBeanServer().getAttribute(bean, "partition-backlog-records"));

                CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(consumer::wakeup);
                assertThrows(WakeupException.class, () -> consumer.poll(Duration.ofMinutes(5)));
            }
            assertEquals(
                    List.of(1L, 1L), List.of(committed(topic, stuck), committed(topic, new TopicPartition(topic, 1))));

            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                consumer.subscribe(List.of(topic));
                outage.status = 0;
                assertEquals(List.of(2_000, 2, 2_001), sizes(poll(consumer, 3)));
            }
            assertEquals(4, committed(topic, stuck));
        }
    }

    @Test
    @Tag("from-4.0")
    void nextOffsetsPassesATransactionsMarkerButNoRecord() throws Exception {
        String topic = topic();
        TopicPartition partition = new TopicPartition(topic, 0);
        try (Outage outage = new Outage()) {
            Map<String, Object> config =
                    client(outage.store(), "transactional.id", topic, "isolation.level", "read_committed");
            try (Producer<String, byte[]> producer = ClaimCheckClients.producer(config);
                    Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                producer.initTransactions();
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(topic, payload(1)));
                producer.send(new ProducerRecord<>(topic, payload(2_000)));
                producer.commitTransaction();
                outage.hold();
                consumer.assign(List.of(partition));
                assertEquals(
                        1,
                        consumer.poll(Duration.ofMinutes(1))
                                .nextOffsets()
                                .get(partition)
                                .offset());
                outage.release();
                assertEquals(
                        3,
                        consumer.poll(Duration.ofMinutes(1))
                                .nextOffsets()
                                .get(partition)
                                .offset());
            }
        }
    }

    @Test
    void downloadsOverlapAndNothingIsFetchedTwice() throws Exception {
        String topic = topic();
        try (Outage outage = new Outage()) {
            Map<String, Object> config = client(outage.store(), ".concurrency", 8);
            int[] sizes = IntStream.range(0, 20_000)
                    .map(index -> index % 100 == 0 ? 2_000 + index : 900)
                    .toArray();
            sendSizes(config, topic, 0, sizes);
            outage.hold();
            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config);
                    Consumer<String, byte[]> plain = new KafkaConsumer<>(config)) {
                consumer.assign(List.of(new TopicPartition(topic, 0)));
                plain.assign(consumer.assignment());
                pollNothingUntil(consumer, () -> outage.held.get() == 8);
                outage.release();
                assertEquals(IntStream.of(sizes).boxed().toList(), sizes(poll(consumer, sizes.length)));
                poll(plain, sizes.length);
                assertEquals(
                        1,
                        metric(consumer.metrics(), "incoming-byte-total")
                                / metric(plain.metrics(), "incoming-byte-total"),
                        0.05);
                assertEquals(IntStream.of(sizes).filter(size -> size > 900).sum(), outage.downloaded.get());
            }
        }
    }

    @Test
    void erasedAndExpiredRecordsArePassedOverAndALostOneThrowsWithItsPosition() throws Exception {
        String topic = topic();
        TopicPartition partition = new TopicPartition(topic, 0);
        try (Outage outage = new Outage()) {
            Map<String, Object> config = client(outage.store(), "group.id", topic);
            sendSizes(config, topic, 0, 2_000, 1, 2_002, 2, 2_004, 2_005);
            var raw = raw(topic, 6);
            outage.hold();
            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                consumer.assign(List.of(partition));
                pollNothingUntil(consumer, () -> outage.held.get() > 0);
                admin().deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(2)))
                        .all()
                        .get();
                outage.lose(raw.get(0).value());
                outage.erase(raw.get(2).value());
                outage.lose(raw.get(4).value());
                outage.release();
                assertEquals(List.of(1, 2), sizes(poll(consumer, 2)));
                for (int attempt = 0; attempt < 2; attempt++) {
                    var error = assertThrows(RecordDeserializationException.class, () -> poll(consumer, 1));
                    assertEquals(
                            List.of(partition, 4L, MissingPayloadException.class),
                            List.of(
                                    error.topicPartition(),
                                    error.offset(),
                                    error.getCause().getClass()));
                    consumer.commitSync();
                    assertEquals(4, committed(topic, partition));
                }
                consumer.seek(partition, 5);
                assertEquals(List.of(2_005), sizes(poll(consumer, 1)));
                assertEquals(
                        List.of(1.0, 1.0),
                        List.of(
                                metric(consumer.metrics(), "erased-records-total"),
                                metric(consumer.metrics(), "expired-records-total")));
            }
        }
    }

    @Test
    void aRecordThatWasCompactedAwayIsPassedOver() throws Exception {
        String topic =
                topic(1, Map.of("cleanup.policy", "compact", "segment.ms", "100", "min.cleanable.dirty.ratio", "0"));
        try (Outage outage = new Outage()) {
            Map<String, Object> config = client(outage.store());
            sendSizes(config, topic, 0, 1, 2_000);
            byte[] reference = raw(topic, 2).get(1).value();
            outage.hold();
            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config);
                    Producer<String, byte[]> plain = new KafkaProducer<>(config)) {
                consumer.assign(List.of(new TopicPartition(topic, 0)));
                poll(consumer, 1);
                until(() -> {
                    plain.send(new ProducerRecord<>(topic, "2000", payload(5))).get();
                    return raw(topic, 2).get(1).offset() > 1;
                });
                outage.lose(reference);
                outage.release();
                assertArrayEquals(payload(5), poll(consumer, 1).get(0).value());
                assertEquals(1, metric(consumer.metrics(), "expired-records-total"));
            }
        }
    }

    @Test
    void aRejectedPayloadCostsNoOtherRecord() throws Exception {
        String topic = topic();
        Map<String, Object> config = client(folder(folder));
        sendSizes(config, topic, 0, 1, 2_000, 2_001, 2);
        Set<Integer> failedOnce = new HashSet<>();
        Deserializer<byte[]> picky = (name, data) -> {
            if (data.length == 2_000 && failedOnce.add(data.length)) {
                throw new IllegalArgumentException("not yet");
            }
            if (data.length == 2 && failedOnce.add(data.length)) {
                throw new StackOverflowError();
            }
            return data;
        };
        List<ConsumerRecord<String, byte[]>> records = new ArrayList<>();
        try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config, null, picky)) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            while (records.size() < 4) {
                try {
                    consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
                } catch (RecordDeserializationException error) {
                    assertEquals(List.of(1L, 1), List.of(error.offset(), records.size()));
                }
            }
        }
        assertEquals(List.of(1, 2_000, 2_001, 2), sizes(records));
    }

    @Test
    void underAnyCallsEachPartitionsRecordsFollowItsPosition() throws Exception {
        String topic = topic(3, Map.of());
        Random random = new Random(1);
        Map<String, Object> config =
                client(folder(folder), "group.id", topic, "max.poll.records", 7, ".max.poll.bytes", 5_000);
        List<TopicPartition> all = IntStream.range(0, 3)
                .mapToObj(number -> new TopicPartition(topic, number))
                .toList();
        all.forEach(partition -> sendSizes(
                config, topic, partition.partition(), random.ints(400, 1, 3_000).toArray()));
        Map<TopicPartition, Long> next = new HashMap<>();
        int seen = 0;
        try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(with(config, "fetch.max.wait.ms", 10))) {
            consumer.assign(all);
            all.forEach(partition -> next.put(partition, consumer.position(partition)));
            while (seen < 2_000) {
                TopicPartition chosen = all.get(random.nextInt(3));
                switch (random.nextInt(20)) {
                    case 0 -> consumer.seek(chosen, next.compute(chosen, (same, old) -> random.nextLong(400)));
                    case 1 -> consumer.pause(List.of(chosen));
                    case 2, 3, 4 -> consumer.resume(List.of(chosen));
                    case 5 -> {
                        consumer.commitSync();
                        consumer.committed(Set.copyOf(all))
                                .forEach((partition, offset) -> assertEquals(next.get(partition), offset.offset()));
                    }
                    default -> {
                        ConsumerRecords<String, byte[]> records = consumer.poll(Duration.ofMillis(2));
                        assertTrue(
                                records.count() <= 7 && Collections.disjoint(records.partitions(), consumer.paused()));
                        int offloaded = 0;
                        for (TopicPartition partition : records.partitions()) {
                            offloaded += sizes(records.records(partition)).stream()
                                    .filter(size -> size > 1_000)
                                    .reduce(0, Integer::sum);
                            records.records(partition)
                                    .forEach(record ->
                                            assertEquals(next.merge(partition, 1L, Long::sum) - 1, record.offset()));
                        }
                        assertTrue(offloaded <= 5_000);
                        seen += records.count();
                    }
                }
                assertEquals(next.get(chosen), consumer.position(chosen));
            }
        }
    }

    @Test
    void aPartitionThatMovesDuringAnOutageLosesNothing() throws Exception {
        for (String assignor : List.of("RangeAssignor", "CooperativeStickyAssignor")) {
            String topic = topic(2, Map.of());
            try (Outage outage = new Outage()) {
                Map<String, Object> config = client(
                        outage.store(),
                        "group.id",
                        topic,
                        "heartbeat.interval.ms",
                        200,
                        "auto.commit.interval.ms",
                        600_000);
                config.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor);
                sendSizes(config, topic, 0, 1, 2_000, 2);
                sendSizes(config, topic, 1, 3, 2_001, 4);
                outage.status = 503;
                try (Consumer<String, byte[]> first = ClaimCheckClients.consumer(config);
                        Consumer<String, byte[]> second = ClaimCheckClients.consumer(config)) {
                    first.subscribe(List.of(topic));
                    List<ConsumerRecord<String, byte[]>> records = poll(first, 2);
                    second.subscribe(List.of(topic));
                    while (records.size() < 6) {
                        outage.status = first.assignment().size() == 1
                                        && second.assignment().size() == 1
                                ? 0
                                : 503;
                        Stream.of(first, second)
                                .forEach(consumer ->
                                        consumer.poll(Duration.ofMillis(50)).forEach(records::add));
                    }
                    assertEquals(
                            List.of(1, 2, 3, 4, 2_000, 2_001),
                            sizes(records).stream().sorted().toList());
                }
            }
        }
    }

    @Test
    void aListenerThatThrowsLetsNoCommitPassTheBacklog() throws Exception {
        String topic = topic();
        try (Outage outage = new Outage()) {
            Map<String, Object> config = client(outage.store(), "group.id", topic, "auto.commit.interval.ms", 600_000);
            sendSizes(config, topic, 0, 1, 2_000, 2);
            outage.status = 503;
            try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                    private boolean hasThrown;

                    @Override
                    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

                    @Override
                    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                        if (!hasThrown) {
                            hasThrown = true;
                            throw new WakeupException();
                        }
                    }
                });
                poll(consumer, 1);
                consumer.enforceRebalance();
                assertThrows(WakeupException.class, () -> poll(consumer, 1));
            }
            assertEquals(1, committed(topic, new TopicPartition(topic, 0)));
        }
    }

    @Test
    void unsubscribingCommitsNothing() throws Exception {
        String topic = topic();
        Map<String, Object> config = client(folder(folder), "group.id", topic, "auto.commit.interval.ms", 600_000);
        sendSizes(config, topic, 0, 2_000);
        try (Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
            consumer.subscribe(List.of(topic));
            poll(consumer, 1);
            consumer.unsubscribe();
        }
        assertEquals(-1, committed(topic, new TopicPartition(topic, 0)));
    }

    @Test
    void aBacklogOfLargePayloadsPassesThroughASmallHeap() throws Exception {
        succeed("-Xmx512m", SmallHeap.class.getName(), folder.toString(), topic());
    }

    static final class SmallHeap {
        public static void main(String[] arguments) {
            Map<String, Object> config = client(folder(Path.of(arguments[0])));
            byte[] payload = payload(20 * MIB);
            try (Producer<String, byte[]> producer = ClaimCheckClients.producer(config);
                    Consumer<String, byte[]> consumer = ClaimCheckClients.consumer(config)) {
                IntStream.range(0, 60).forEach(index -> producer.send(new ProducerRecord<>(arguments[1], payload)));
                producer.flush();
                consumer.assign(List.of(new TopicPartition(arguments[1], 0)));
                for (int seen = 0; seen < 60; ) {
                    for (var record : consumer.poll(Duration.ofSeconds(1))) {
                        assertTrue(Arrays.equals(payload, record.value()) && record.offset() == seen++);
                    }
                }
            }
        }
    }
}
