import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import kafkaclaimcheck.ClaimCheckClients;
import kafkaclaimcheck.ClaimCheckConverter;
import kafkaclaimcheck.ClaimCheckDeserializer;
import kafkaclaimcheck.ClaimCheckSerializer;
import kafkaclaimcheck.PayloadStore;
import kafkaclaimcheck.spring.ClaimCheckConsumerFactory;
import kafkaclaimcheck.spring.ClaimCheckProducerFactory;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** The jar's writers and readers for the table of records. clients.py describes the arguments, input and output. */
public final class Records {
    private final String call;
    private final String topic;
    private final Map<String, Object> config = new HashMap<>();
    private final ClaimCheckSerializer<byte[]> serializer = new ClaimCheckSerializer<>();
    private final ClaimCheckDeserializer<byte[]> deserializer = new ClaimCheckDeserializer<>();
    private final ClaimCheckConverter converter = new ClaimCheckConverter();
    private final PayloadStore store;

    private Records(String[] arguments) {
        call = arguments[0];
        topic = arguments[2];
        config.put("bootstrap.servers", arguments[1]);
        config.put("claim.check.store", arguments[3]);
        serializer.configure(config, false);
        deserializer.configure(config, false);
        converter.configure(config, false);
        store = new PayloadStore(config);
    }

    public static void main(String[] arguments) throws Exception {
        Records records = new Records(arguments);
        if (arguments.length > 4) {
            records.read(Integer.parseInt(arguments[4]));
        } else {
            records.write();
        }
    }

    private void write() throws Exception {
        var bytes = new ByteArraySerializer();
        boolean isWrapped = List.of("client", "spring-dead-letter").contains(call);
        String first = call.equals("spring-dead-letter") ? topic + "-source" : topic;
        List<String> lines = new BufferedReader(new InputStreamReader(System.in)).lines().toList();
        try (Producer<byte[], byte[]> producer = isWrapped
                ? ClaimCheckClients.producer(config, bytes, bytes)
                : new KafkaProducer<>(config, bytes, call.equals("serializer") ? serializer : bytes)) {
            for (String line : lines) {
                String[] fields = line.split("\t", -1);
                byte[] value = fields[1].isEmpty() ? null : Files.readAllBytes(Path.of(fields[1]));
                var record = new ProducerRecord<byte[], byte[]>(first, value);
                if (!fields[0].isEmpty()) {
                    record.headers().add(fields[0], new byte[] {'1'});
                }
                producer.send(checkIn(record)).get();
            }
        }
        if (!first.equals(topic)) {
            failEach(first, lines.size());
        }
    }

    /** Runs a listener that fails on every record, so that Spring sends each to the table's topic as a dead letter. */
    private void failEach(String source, int count) throws InterruptedException {
        config.put("auto.offset.reset", "earliest");
        var producers = new ClaimCheckProducerFactory<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        var recoverer = new DeadLetterPublishingRecoverer(new KafkaTemplate<>(producers), (record, error) -> new TopicPartition(topic, 0));
        CountDownLatch recovered = new CountDownLatch(count);
        ContainerProperties properties = new ContainerProperties(source);
        properties.setGroupId(source);
        properties.setMessageListener((MessageListener<byte[], byte[]>) record -> {
            throw new IllegalStateException("poison");
        });
        var consumers = new ClaimCheckConsumerFactory<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var container = new KafkaMessageListenerContainer<>(consumers, properties);
        var errors = new DefaultErrorHandler(
                (record, error) -> {
                    recoverer.accept(record, error);
                    recovered.countDown();
                },
                new FixedBackOff(0, 0));
        errors.setSeekAfterError(false);
        container.setCommonErrorHandler(errors);
        container.start();
        recovered.await();
        container.stop();
    }

    private ProducerRecord<byte[], byte[]> checkIn(ProducerRecord<byte[], byte[]> record) throws Exception {
        byte[] value = record.value();
        return switch (call) {
            case "client", "spring-dead-letter", "serializer" -> record;
            case "serializer-without-headers" -> new ProducerRecord<>(topic, serializer.serialize(topic, value));
            case "converter" -> {
                byte[] converted = converter.fromConnectData(topic, record.headers(), null, value);
                yield new ProducerRecord<>(topic, null, (byte[]) null, converted, record.headers());
            }
            case "checkIn" -> store.checkIn(record);
            case "stream" -> value == null ? store.checkIn(record) : store.checkIn(record, new ByteArrayInputStream(value));
            default -> throw new IllegalArgumentException("no writer is called " + call);
        };
    }

    private void read(int count) throws Exception {
        var values = call.equals("deserializer") ? deserializer : new ByteArrayDeserializer();
        try (Consumer<byte[], byte[]> consumer = call.equals("client")
                ? ClaimCheckClients.consumer(config, new ByteArrayDeserializer(), values)
                : new KafkaConsumer<>(config, new ByteArrayDeserializer(), values)) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            consumer.seekToBeginning(consumer.assignment());
            while (count > 0) {
                var polled = consumer.poll(Duration.ofSeconds(1));
                count -= polled.count();
                for (var record : call.equals("checkOutAll") ? store.checkOutAll(polled) : polled) {
                    byte[] payload = checkOut(record);
                    MessageDigest sha256 = MessageDigest.getInstance("SHA-256");
                    System.out.println(payload == null ? "null" : HexFormat.of().formatHex(sha256.digest(payload)));
                }
            }
        }
    }

    private byte[] checkOut(ConsumerRecord<byte[], byte[]> record) throws Exception {
        return switch (call) {
            case "client", "deserializer", "checkOutAll" -> record.value();
            case "deserializer-without-headers" -> deserializer.deserialize(topic, record.value());
            case "converter" -> (byte[]) converter.toConnectData(topic, record.headers(), record.value()).value();
            case "open" -> {
                try (InputStream payload = store.open(record)) {
                    yield payload == null ? null : payload.readAllBytes();
                }
            }
            default -> throw new IllegalArgumentException("no reader is called " + call);
        };
    }
}
