import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.zip.CRC32;
import kafkaclaimcheck.ClaimCheckClients;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The sequential group's member in Java. */
final class Member extends Worker implements ConsumerRebalanceListener {
    private Member(String[] arguments) throws IOException {
        super(arguments);
    }

    public static void main(String[] arguments) throws IOException {
        Member member = new Member(arguments);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = ClaimCheckClients.consumer(member.properties, bytes, bytes)) {
            consumer.subscribe(List.of(member.topic), member);
            while (!member.toldToStop.isDone()) {
                consumer.poll(Duration.ofMillis(200)).forEach(member::handle);
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(assigned -> write("Restarted", String.valueOf(assigned.partition())));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

    private void handle(ConsumerRecord<byte[], byte[]> record) {
        String id = new String(record.headers().lastHeader("id").value(), StandardCharsets.UTF_8);
        String fields = "\"Sequential\",[%d,%d],%s".formatted(record.partition(), record.offset(), id);
        CRC32 checksum = new CRC32();
        checksum.update(record.value());
        write("Handed", "[" + fields + "]");
        write("Done", "[" + fields + "," + checksum.getValue() + "]");
    }
}
