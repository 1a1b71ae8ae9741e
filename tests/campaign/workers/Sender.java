import java.io.DataInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import kafkaclaimcheck.ClaimCheckClients;
import kafkaclaimcheck.ClaimCheckException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A producer of the input topic in Java. It reads its payloads from the campaign's own program, which paces them. */
final class Sender extends Worker {
    private Sender(String[] arguments) throws IOException {
        super(arguments);
    }

    public static void main(String[] arguments) throws IOException {
        Sender sender = new Sender(arguments);
        Process source = new ProcessBuilder(System.getProperty("campaign"), "payloads", sender.process).start();
        var bytes = new ByteArraySerializer();
        try (var payloads = new DataInputStream(source.getInputStream());
                var producer = ClaimCheckClients.producer(sender.properties, bytes, bytes)) {
            for (int count = 0; !sender.toldToStop.isDone(); count++) {
                String id = "[" + sender.process + "," + count + "]";
                byte[] key = id.getBytes(StandardCharsets.UTF_8);
                var record = new ProducerRecord<>(sender.topic, key, payloads.readNBytes(payloads.readInt()));
                record.headers().add("id", key);
                producer.send(record, (metadata, failure) -> sender.follow(id, metadata, failure));
            }
        }
    }

    private void follow(String id, RecordMetadata at, Exception failure) {
        if (failure == null) {
            write("Acknowledged", "[\"Input\",[%d,%d],%s]".formatted(at.partition(), at.offset(), id));
        } else if (failure instanceof ClaimCheckException) {
            write("NotSent", "[\"Input\"," + id + "]");
        } else {
            write("OutcomeUnknown", "\"Input\"");
        }
    }
}
