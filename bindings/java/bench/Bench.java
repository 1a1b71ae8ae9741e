import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import kafkaclaimcheck.ClaimCheckSerde;
import kafkaclaimcheck.PayloadStore;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/**
 * The jar's side of the throughput benchmark.
 *
 * <p>Each line of input is {@code produce|consume TOPIC FILE COUNT serde|batch|plain STORE ENDPOINT}, and is answered
 * with the seconds that it took.
 */
public final class Bench {
    private static final Map<String, Object> KAFKA = Map.of("bootstrap.servers", "127.0.0.1:9092");

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            Map<String, String> properties = Map.of(
                    "claim.check.store", words[5],
                    "claim.check.store.option.endpoint", words[6],
                    "claim.check.store.option.access_key_id", "claim-check",
                    "claim.check.store.option.secret_access_key", "claim-check-secret");
            Serde<byte[]> serde = words[4].equals("serde") ? new ClaimCheckSerde<>() : Serdes.ByteArray();
            serde.configure(properties, false);
            try (serde;
                    PayloadStore store = words[4].equals("batch") ? new PayloadStore(properties) : null) {
                Job job = new Job(words[1], Files.readAllBytes(Path.of(words[2])), Integer.parseInt(words[3]), serde, store);
                System.out.println((words[0].equals("produce") ? job.produce() : job.consume()) / 1e9);
            }
        }
    }

    private record Job(String topic, byte[] value, int count, Serde<byte[]> serde, PayloadStore store) {
        long produce() throws Exception {
            try (var producer = new KafkaProducer<>(KAFKA, Serdes.ByteArray().serializer(), serde.serializer())) {
                producer.partitionsFor(topic);
                List<ProducerRecord<byte[], byte[]>> records = Collections.nCopies(count, new ProducerRecord<>(topic, 0, null, value));
                long started = System.nanoTime();
                Future<?> last = null;
                for (ProducerRecord<byte[], byte[]> record : store == null ? records : store.checkInAll(records)) {
                    last = producer.send(record);
                }
                last.get();
                return System.nanoTime() - started;
            }
        }

        long consume() {
            try (var consumer = new KafkaConsumer<>(KAFKA, Serdes.ByteArray().deserializer(), serde.deserializer())) {
                TopicPartition partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                consumer.partitionsFor(topic);
                long started = System.nanoTime();
                for (int seen = 0; seen < count; ) {
                    ConsumerRecords<byte[], byte[]> polled = consumer.poll(Duration.ofSeconds(1));
                    for (ConsumerRecord<byte[], byte[]> record : store == null ? polled : store.checkOutAll(polled)) {
                        if (!Arrays.equals(record.value(), value)) {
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
