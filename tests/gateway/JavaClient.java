import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client. harness.py describes the arguments, input and output. */
public final class JavaClient {
    private static final Duration POLL = Duration.ofSeconds(1);

    private final Map<String, Object> config = new HashMap<>();
    private final String topic;

    private JavaClient(String brokers, String topic) {
        config.put("bootstrap.servers", brokers);
        this.topic = topic;
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split("\t");
            JavaClient client = new JavaClient(arguments[0], words[1]);
            switch (words[0]) {
                case "produce" -> client.produce(from(1, arguments), words[2], from(3, words));
                case "consume" -> client.consume(Long.parseLong(words[2]), Long.parseLong(words[3]), words[4]);
                case "share" -> client.share();
                default -> throw new IllegalArgumentException(line);
            }
            System.out.println("done");
        }
    }

    private void produce(List<String> settings, String codec, List<String> files) throws Exception {
        for (String setting : settings) {
            config.put(setting.split("=")[0], setting.split("=")[1]);
        }
        if (!codec.equals("default")) {
            config.put("compression.type", codec);
        }
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (String file : files) {
                byte[] value = Files.readAllBytes(Path.of(file));
                producer.send(new ProducerRecord<>(topic, value), (metadata, error) -> printError(error));
            }
        }
    }

    private void consume(long first, long last, String isolation) throws Exception {
        if (!isolation.equals("default")) {
            config.put("isolation.level", isolation);
        }
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            TopicPartition partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, first);
            for (long offset = -1; offset < last; ) {
                try {
                    offset = Math.max(offset, printRecords(consumer.poll(POLL)));
                } catch (RuntimeException error) {
                    printError(error);
                }
            }
        }
    }

    /** Polls as a member of a share group, until a record or an error comes. */
    private void share() throws Exception {
        config.put("group.id", topic);
        try (var consumer = new KafkaShareConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (long offset = -1; offset < 0; ) {
                offset = printRecords(consumer.poll(POLL));
            }
        } catch (RuntimeException error) {
            printError(error);
        }
    }

    /** Returns the last record's offset, or -1. */
    private static long printRecords(ConsumerRecords<byte[], byte[]> records) throws Exception {
        long offset = -1;
        for (ConsumerRecord<byte[], byte[]> record : records) {
            offset = record.offset();
            byte[] digest = MessageDigest.getInstance("SHA-256").digest(record.value());
            System.out.println(offset + " " + HexFormat.of().formatHex(digest));
        }
        return offset;
    }

    private static void printError(Exception error) {
        if (error != null) {
            System.out.println("error " + error.toString().replace('\n', ' '));
        }
    }

    private static List<String> from(int first, String[] words) {
        return List.of(words).subList(first, words.length);
    }
}
