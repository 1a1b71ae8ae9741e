import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.zip.CRC32;
import kafkaclaimcheck.ClaimCheckDeserializer;
import kafkaclaimcheck.ErasedPayloadException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordDeserializationException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The sequential group's member in Java. bindings.rs has its arguments. */
record Member(OutputStream history, String process) implements ConsumerRebalanceListener {
    public static void main(String[] arguments) throws IOException {
        Map<String, Object> properties = new HashMap<>();
        Arrays.stream(arguments).skip(4).map(pair -> pair.split("=", 2)).forEach(pair -> properties.put(pair[0], pair[1]));
        properties.put("claim.check.store", arguments[3]);
        properties.put("key.deserializer", ByteArrayDeserializer.class);
        properties.put("value.deserializer", ClaimCheckDeserializer.class);
        // One poll downloads all of its records.
        properties.put("max.poll.records", 50);

        FutureTask<Integer> toldToStop = new FutureTask<>(System.in::read);
        Thread reader = new Thread(toldToStop);
        reader.setDaemon(true);
        reader.start();
        try (OutputStream history = new FileOutputStream(arguments[0], true);
                KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(properties)) {
            Member member = new Member(history, arguments[1]);
            consumer.subscribe(List.of(arguments[2]), member);
            while (!toldToStop.isDone()) {
                member.poll(consumer);
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(assigned -> write("Restarted", String.valueOf(assigned.partition())));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

    private void poll(KafkaConsumer<byte[], byte[]> consumer) {
        try {
            consumer.poll(Duration.ofMillis(200)).forEach(this::handle);
        } catch (RecordDeserializationException error) {
            if (!(error.getCause() instanceof ErasedPayloadException)) {
                throw error;
            }
            consumer.seek(error.topicPartition(), error.offset() + 1);
        }
    }

    private void handle(ConsumerRecord<byte[], byte[]> record) {
        String id = new String(record.headers().lastHeader("id").value(), StandardCharsets.UTF_8);
        String fields = "\"Sequential\",[%d,%d],%s".formatted(record.partition(), record.offset(), id);
        CRC32 checksum = new CRC32();
        checksum.update(record.value());
        write("Handed", "[" + fields + "]");
        write("Done", "[" + fields + "," + checksum.getValue() + "]");
    }

    private void write(String kind, String fields) {
        long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        String entry = "{\"micros\":%d,\"process\":%s,\"event\":{\"%s\":%s}}\n".formatted(micros, process, kind, fields);
        try {
            history.write(entry.getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
