package kafkaclaimcheck;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordDeserializationException;
import org.apache.kafka.common.errors.RecordDeserializationException.DeserializationExceptionOrigin;
import org.apache.kafka.common.header.Headers;

/** Builds what a consumer returns. One jar serves every release of Kafka, so it falls back on older constructors. */
final class Records {
    private static final boolean HAS_NEXT_OFFSETS = Stream.of(ConsumerRecords.class.getMethods())
            .anyMatch(method -> method.getName().equals("nextOffsets"));

    private Records() {}

    /** Returns a record at the same position, whose value was made from {@code payload}. */
    static <K, V> ConsumerRecord<K, V> with(
            ConsumerRecord<?, ?> record, K key, V value, byte[] payload, Headers headers) {
        return new ConsumerRecord<>(
                record.topic(),
                record.partition(),
                record.offset(),
                record.timestamp(),
                record.timestampType(),
                record.serializedKeySize(),
                payload == null ? ConsumerRecord.NULL_SIZE : payload.length,
                key,
                value,
                headers,
                record.leaderEpoch());
    }

    static Map<TopicPartition, OffsetAndMetadata> nextOffsets(ConsumerRecords<?, ?> records) {
        return HAS_NEXT_OFFSETS ? records.nextOffsets() : Map.of();
    }

    @SuppressWarnings("removal")
    static <K, V> ConsumerRecords<K, V> of(
            Map<TopicPartition, List<ConsumerRecord<K, V>>> records,
            Map<TopicPartition, OffsetAndMetadata> nextOffsets) {
        return HAS_NEXT_OFFSETS ? new ConsumerRecords<>(records, nextOffsets) : new ConsumerRecords<>(records);
    }

    @SuppressWarnings({"deprecation", "removal"})
    static RecordDeserializationException unreadable(
            ConsumerRecord<byte[], byte[]> record, boolean isKey, Exception cause) {
        TopicPartition partition = new TopicPartition(record.topic(), record.partition());
        String message =
                "Error deserializing %s for partition %s at offset %d. If needed, please seek past the record to continue consumption."
                        .formatted(isKey ? "KEY" : "VALUE", partition, record.offset());
        try {
            return new RecordDeserializationException(
                    isKey ? DeserializationExceptionOrigin.KEY : DeserializationExceptionOrigin.VALUE,
                    partition,
                    record.offset(),
                    record.timestamp(),
                    record.timestampType(),
                    record.key() == null ? null : ByteBuffer.wrap(record.key()),
                    record.value() == null ? null : ByteBuffer.wrap(record.value()),
                    record.headers(),
                    message,
                    cause);
        } catch (NoClassDefFoundError before38) {
            return new RecordDeserializationException(partition, record.offset(), message, cause);
        }
    }
}
