package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordDeserializationException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Payloads, and the servers of scripts/services. */
final class Support {
    static final Path ROOT = Path.of("../..").toAbsolutePath().normalize();
    static final String BROKER = "127.0.0.1:9092";
    static final String S3 = "http://127.0.0.1:8333";
    static final int MIB = 1 << 20;

    private static Admin admin;

    private Support() {}

    static synchronized Admin admin() {
        admin = admin == null ? Admin.create(Map.<String, Object>of("bootstrap.servers", BROKER)) : admin;
        return admin;
    }

    static byte[] payload(int size) {
        byte[] bytes = new byte[size];
        new Random(size).nextBytes(bytes);
        return bytes;
    }

    /** Each pair is a property's name and its value. A name that starts with a dot is one of ours. */
    static Map<String, Object> with(Map<String, ?> base, Object... pairs) {
        Map<String, Object> properties = new HashMap<>(base);
        for (int index = 0; index < pairs.length; index += 2) {
            properties.put(pairs[index].toString().replaceFirst("^\\.", "claim.check."), pairs[index + 1]);
        }
        return properties;
    }

    static Map<String, Object> folder(Path folder, Object... pairs) {
        return with(Map.of("claim.check.store", folder.toString()), pairs);
    }

    static Map<String, Object> s3(String endpoint) {
        return with(
                Map.of("claim.check.store", "s3://claim-check/" + unique("java")),
                ".store.option.endpoint",
                endpoint,
                ".store.option.access_key_id",
                "claim-check",
                ".store.option.secret_access_key",
                "claim-check-secret");
    }

    static String unique(String name) {
        return name + "-" + UUID.randomUUID();
    }

    /** Leaves out the writers' notes. */
    static List<Path> files(Path folder) throws IOException {
        try (Stream<Path> all = Files.walk(folder)) {
            return all.filter(Files::isRegularFile)
                    .filter(file -> !file.getFileName().toString().startsWith("_"))
                    .toList();
        }
    }

    static <K> ConsumerRecord<K, byte[]> polled(ProducerRecord<K, byte[]> sent) {
        return new ConsumerRecord<>(
                sent.topic(),
                0,
                7,
                0,
                TimestampType.CREATE_TIME,
                0,
                0,
                sent.key(),
                sent.value(),
                sent.headers(),
                Optional.empty());
    }

    /** The test's timeout bounds it. */
    static void until(Callable<Boolean> condition) throws Exception {
        while (!condition.call()) {
            Thread.sleep(50);
        }
    }

    static String topic() throws Exception {
        return topic(1, Map.of());
    }

    static String topic(int partitions, Map<String, String> settings) throws Exception {
        String name = unique("java");
        admin().createTopics(List.of(new NewTopic(name, partitions, (short) 1).configs(settings)))
                .all()
                .get();
        until(() -> admin().listTopics().names().get().contains(name));
        return name;
    }

    static long committed(String group, TopicPartition partition) throws Exception {
        OffsetAndMetadata offset = admin().listConsumerGroupOffsets(group)
                .partitionsToOffsetAndMetadata()
                .get()
                .get(partition);
        return offset == null ? -1 : offset.offset();
    }

    static String uri(byte[] reference) {
        return new String(reference, UTF_8).replaceFirst(".*\"uri\":\"([^\"]+).*", "$1");
    }

    static boolean isMarked(Headers headers) {
        return headers.lastHeader("claim-check") != null;
    }

    /** The settings of a client with text keys and byte values. A value of over 1,000 bytes is offloaded. */
    static Map<String, Object> client(Map<String, ?> store, Object... pairs) {
        Map<String, Object> config =
                with(store, "bootstrap.servers", BROKER, "auto.offset.reset", "earliest", ".threshold", 1_000);
        config.putAll(Map.of("key.serializer", StringSerializer.class, "value.serializer", ByteArraySerializer.class));
        config.putAll(Map.of(
                "key.deserializer", StringDeserializer.class, "value.deserializer", ByteArrayDeserializer.class));
        return with(config, pairs);
    }

    /** Sends a payload of each size to a partition. */
    static void sendSizes(Map<String, ?> store, String topic, int partition, int... sizes) {
        try (Producer<String, byte[]> producer = ClaimCheckClients.producer(client(store))) {
            var sent = IntStream.of(sizes)
                    .mapToObj(size -> producer.send(new ProducerRecord<>(topic, partition, "" + size, payload(size))))
                    .toList();
            sent.forEach(future -> assertDoesNotThrow(() -> future.get()));
        }
    }

    static <K, V> List<ConsumerRecord<K, V>> poll(Consumer<K, V> consumer, int count) {
        List<ConsumerRecord<K, V>> records = new ArrayList<>();
        while (records.size() < count) {
            consumer.poll(Duration.ofMillis(200)).forEach(records::add);
        }
        return records;
    }

    /** Returns the committed records of partition 0 as Kafka holds them. */
    static List<ConsumerRecord<String, byte[]>> raw(String topic, int count) {
        try (Consumer<String, byte[]> consumer =
                new KafkaConsumer<>(client(Map.of(), "isolation.level", "read_committed"))) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            return poll(consumer, count);
        }
    }

    static double metric(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.values().stream()
                .filter(metric -> metric.metricName().name().equals(name))
                .mapToDouble(metric -> (Double) metric.metricValue())
                .max()
                .orElse(-1);
    }

    static <T extends Throwable> T cause(Class<T> type, Throwable error) {
        return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
                .filter(type::isInstance)
                .map(type::cast)
                .findFirst()
                .orElseThrow(() -> new AssertionError("no cause is a " + type.getName(), error));
    }

    /** Runs a class in another JVM, and returns its output. */
    static String succeed(String... arguments) throws Exception {
        Process child = java(arguments).start();
        try {
            FutureTask<byte[]> reading = new FutureTask<>(child.getInputStream()::readAllBytes);
            new Thread(reading).start();
            String output = new String(reading.get(), UTF_8);
            assertEquals(0, child.waitFor(), output);
            return output;
        } finally {
            child.destroyForcibly();
        }
    }

    static void send(Map<String, ?> store, List<ProducerRecord<String, byte[]>> records) throws Exception {
        Map<String, Object> config = with(store, "bootstrap.servers", BROKER, "key.serializer", StringSerializer.class);
        config.put("value.serializer", store.isEmpty() ? ByteArraySerializer.class : ClaimCheckSerializer.class);
        try (KafkaProducer<String, byte[]> producer = new KafkaProducer<>(config)) {
            for (ProducerRecord<String, byte[]> record : records) {
                producer.send(record).get();
            }
        }
    }

    static List<ConsumerRecord<String, byte[]>> read(Map<String, ?> store, String topic, int count) {
        Map<String, Object> config = with(
                store,
                "bootstrap.servers",
                BROKER,
                "isolation.level",
                "read_committed",
                "auto.offset.reset",
                "earliest",
                "key.deserializer",
                StringDeserializer.class,
                "value.deserializer",
                ClaimCheckDeserializer.class);
        try (KafkaConsumer<String, byte[]> consumer = new KafkaConsumer<>(config)) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            List<ConsumerRecord<String, byte[]>> records = new ArrayList<>();
            while (records.size() < count) {
                try {
                    consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
                } catch (RecordDeserializationException error) {
                    if (!(error.getCause() instanceof ErasedPayloadException)) {
                        throw error;
                    }
                    consumer.seek(error.topicPartition(), error.offset() + 1);
                }
            }
            return records;
        }
    }

    /** Runs the command line, which `cargo build --features cli` makes. The words are split at spaces. */
    static byte[] claimCheck(String words) throws Exception {
        ProcessBuilder command = new ProcessBuilder(
                (ROOT.resolve("target/debug/claim-check") + " " + words + " -b " + BROKER).split(" "));
        command.environment()
                .putAll(Map.of(
                        "AWS_ENDPOINT",
                        S3,
                        "AWS_ACCESS_KEY_ID",
                        "claim-check",
                        "AWS_SECRET_ACCESS_KEY",
                        "claim-check-secret"));
        Process process = command.start();
        byte[] output = process.getInputStream().readAllBytes();
        String errors = new String(process.getErrorStream().readAllBytes(), UTF_8);
        assertEquals(0, process.waitFor(), () -> errors + new String(output, UTF_8));
        return output;
    }

    /** Another JVM with the tests' class path. */
    static ProcessBuilder java(String... arguments) {
        List<String> command = new ArrayList<>(
                List.of("java", "-XX:TieredStopAtLevel=1", "-cp", System.getProperty("java.class.path")));
        command.addAll(List.of(arguments));
        return new ProcessBuilder(command).redirectErrorStream(true);
    }
}
