import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Reads a topic's first record through the jar, and sends it again. Arguments: the topic, the store, an encoding. */
public final class Echo {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", "127.0.0.1:9092",
                "auto.offset.reset", "earliest",
                "key.serializer", "kafkaclaimcheck.ClaimCheckSerializer",
                "value.serializer", "kafkaclaimcheck.ClaimCheckSerializer",
                "key.deserializer", "kafkaclaimcheck.ClaimCheckDeserializer",
                "value.deserializer", "kafkaclaimcheck.ClaimCheckDeserializer",
                "claim.check.store", arguments[1],
                "claim.check.compress", arguments[2].equals("compress"),
                "claim.check.encrypt", arguments[2].equals("encrypt"));
        try (KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(config);
                KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(config)) {
            consumer.assign(List.of(new TopicPartition(arguments[0], 0)));
            ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofSeconds(60));
            producer.send(new ProducerRecord<>(arguments[0], records.iterator().next().value())).get();
        }
    }
}
