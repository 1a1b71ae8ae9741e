import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import kafkaclaimcheck.ClaimCheckClients;
import kafkaclaimcheck.ClaimCheckSerde;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/**
 * The jar's side of the throughput benchmark.
 *
 * <p>Each line of input is {@code produce|consume TOPIC FILE COUNT clients|serde|plain STORE ENDPOINT}, and is answered
 * with the seconds that it took.
 */
public final class Bench {
    private static int round;

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            Map<String, Object> config = Map.of(
                    "bootstrap.servers", "127.0.0.1:9092",
                    "claim.check.store", words[5],
                    "claim.check.store.option.endpoint", words[6],
                    "claim.check.store.option.access_key_id", "claim-check",
                    "claim.check.store.option.secret_access_key", "claim-check-secret",
                    // Equal settings would share a store, whose cache would serve a round from the one before.
                    "claim.check.max.payload.size", (256 << 20) + round++);
            Serde<byte[]> serde = words[4].equals("serde") ? new ClaimCheckSerde<>() : Serdes.ByteArray();
            serde.configure(config, false);
            byte[] value = Files.readAllBytes(Path.of(words[2]));
            Job job = new Job(words[1], value, Integer.parseInt(words[3]), config, serde, words[4].equals("clients"));
            System.out.println((words[0].equals("produce") ? job.produce() : job.consume()) / 1e9);
        }
    }

    private record Job(String topic, byte[] value, int count, Map<String, Object> config, Serde<byte[]> serde, boolean isWrapped) {
        long produce() throws Exception {
            var keys = Serdes.ByteArray().serializer();
            try (Producer<byte[], byte[]> producer = isWrapped
                    ? ClaimCheckClients.producer(config, keys, serde.serializer())
                    : new KafkaProducer<>(config, keys, serde.serializer())) {
                producer.partitionsFor(topic);
                long started = System.nanoTime();
                Future<?> last = null;
                for (int sent = 0; sent < count; sent++) {
                    last = producer.send(new ProducerRecord<>(topic, 0, null, value));
                }
                last.get();
                return System.nanoTime() - started;
            }
        }

        long consume() {
            var keys = Serdes.ByteArray().deserializer();
            try (Consumer<byte[], byte[]> consumer = isWrapped
                    ? ClaimCheckClients.consumer(config, keys, serde.deserializer())
                    : new KafkaConsumer<>(config, keys, serde.deserializer())) {
                TopicPartition partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                consumer.partitionsFor(topic);
                long started = System.nanoTime();
                for (int seen = 0; seen < count; ) {
                    for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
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
