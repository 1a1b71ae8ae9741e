import com.bakdata.kafka.LargeMessageSerde;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/**
 * bakdata's kafka-large-message-serde on the local test servers, for interoperability tests and benchmarks.
 *
 * <p>Each line of input is {@code produce|consume TOPIC FILE COUNT [NAME=VALUE...]}, and is answered with the seconds
 * that it took. Every record's value is FILE's bytes, which consume checks. NAME is a {@code large.message.} setting,
 * {@code threads}, or {@code keys}, which makes the key those bytes too.
 */
public final class Peer {
    private static final Map<String, Object> KAFKA = Map.of("bootstrap.servers", "127.0.0.1:9092");

    private Peer() {}

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(run(line.split(" ")) / 1e9);
        }
        System.exit(0);
    }

    private static long run(String[] words) throws Exception {
        Map<String, String> options = new HashMap<>();
        for (String option : Arrays.asList(words).subList(4, words.length)) {
            options.put(option.split("=", 2)[0], option.split("=", 2)[1]);
        }
        int count = Integer.parseInt(words[3]);
        byte[] value = Files.readAllBytes(Path.of(words[2]));
        boolean keys = options.containsKey("keys");
        Job job = new Job(words[1], count, keys ? value : null, value,
            keys ? serde(options, true) : Serdes.ByteArray(), serde(options, false));
        return words[0].equals("produce") ? job.produce(Integer.parseInt(options.getOrDefault("threads", "1"))) : job.consume();
    }

    private static Serde<byte[]> serde(Map<String, String> options, boolean isKey) {
        Map<String, Object> settings = new HashMap<>(Map.of(
            "large.message.s3.endpoint", "http://127.0.0.1:8333",
            "large.message.s3.region", "us-east-1",
            "large.message.s3.access.key", "claim-check",
            "large.message.s3.secret.key", "claim-check-secret",
            "large.message.s3.path.style.access", "true"));
        options.forEach((name, value) -> settings.put("large.message." + name, value));
        Serde<byte[]> serde = new LargeMessageSerde<>();
        serde.configure(settings, isKey);
        return serde;
    }

    private record Job(String topic, int count, byte[] key, byte[] value, Serde<byte[]> keys, Serde<byte[]> values) {
        long produce(int threads) throws Exception {
            ExecutorService pool = Executors.newFixedThreadPool(threads);
            try (KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(KAFKA, keys.serializer(), values.serializer())) {
                producer.partitionsFor(topic);
                Callable<Future<RecordMetadata>> send = () -> producer.send(new ProducerRecord<>(topic, 0, key, value));
                long started = System.nanoTime();
                for (Future<Future<RecordMetadata>> sent : pool.invokeAll(Collections.nCopies(count, send))) {
                    sent.get().get();
                }
                return System.nanoTime() - started;
            } finally {
                pool.shutdown();
            }
        }

        long consume() {
            try (KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(KAFKA, keys.deserializer(), values.deserializer())) {
                TopicPartition partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                consumer.partitionsFor(topic);
                long started = System.nanoTime();
                for (int seen = 0; seen < count;) {
                    for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                        if (!Arrays.equals(record.value(), value) || !Arrays.equals(record.key(), key)) {
                            throw new IllegalStateException("offset " + record.offset() + " has the wrong bytes");
                        }
                        seen++;
                    }
                }
                return System.nanoTime() - started;
            }
        }
    }
}
