package kafkaclaimcheck;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Stores and resolves payloads for clients whose values are byte arrays. It can transfer many payloads at once, and
 * stream a payload of any size.
 *
 * <p>It is thread-safe. Checking out waits for as long as the store fails. The other calls throw a {@link
 * ClaimCheckException} when it has failed for 30 seconds. All throw Kafka's {@code InterruptException} when their thread
 * is interrupted. No call changes the record that it is given.
 */
public final class PayloadStore implements AutoCloseable {
    private static final int CHUNK_SIZE = 1 << 20;

    private final Engine engine;

    /**
     * Makes a store, without contacting it.
     *
     * @param properties the {@linkplain kafkaclaimcheck claim.check.* properties}. Others are ignored
     */
    public PayloadStore(Map<String, ?> properties) {
        engine = new Engine(new ClaimCheckConfig(properties), false);
    }

    /**
     * Stores the record's value if it is too large for Kafka.
     *
     * @param <K> the type of the key
     * @param record the record with its full payload
     * @return the record to send. Send it within 12 hours, or cleanup may delete its object
     */
    public <K> ProducerRecord<K, byte[]> checkIn(ProducerRecord<K, byte[]> record) {
        try (Batch<ProducerRecord<K, byte[]>> batch = checkInAll(List.of(record))) {
            return batch.next();
        }
    }

    /**
     * Stores a payload of any size, in constant memory. It is stored even if it is small.
     *
     * @param <K> the type of the key
     * @param record the record to send. Its value is ignored
     * @param payload the payload, which is read to its end and not closed
     * @return the record to send. Send it within 12 hours, or cleanup may delete its object
     * @throws IOException if the payload cannot be read. Nothing is stored then
     */
    public <K> ProducerRecord<K, byte[]> checkIn(ProducerRecord<K, ?> record, InputStream payload) throws IOException {
        try (Operation upload = Operation.upload(engine, record.topic())) {
            for (byte[] chunk; (chunk = payload.readNBytes(CHUNK_SIZE)).length > 0; ) {
                upload.write(chunk);
            }
            upload.write(null);
            return CheckIns.with(record, upload.next(), true);
        }
    }

    /**
     * Checks in several records at once.
     *
     * @param <K> the type of the keys
     * @param records the records with their full payloads
     * @return the records to send, in order
     */
    public <K> Batch<ProducerRecord<K, byte[]>> checkInAll(Iterable<ProducerRecord<K, byte[]>> records) {
        return new Batch<>(records, new CheckIns<>(engine));
    }

    /**
     * Reads the record's payload into memory if it is a reference, and verifies it.
     *
     * @param <K> the type of the key
     * @param record the record as it was polled
     * @return the record with its full payload
     */
    public <K> ConsumerRecord<K, byte[]> checkOut(ConsumerRecord<K, byte[]> record) {
        return checkOutAll(List.of(record)).next();
    }

    /**
     * Checks out several records at once. Process them all before the next poll, which may commit their offsets.
     *
     * @param <K> the type of the keys
     * @param records the records as they were polled
     * @return the records with their full payloads, in order
     */
    public <K> Batch<ConsumerRecord<K, byte[]>> checkOutAll(Iterable<ConsumerRecord<K, byte[]>> records) {
        return new Batch<>(records, new CheckOuts<>(engine));
    }

    /**
     * Streams a payload of any size. The bytes are verified only once the stream has ended without an exception.
     *
     * @param record the record as it was polled
     * @return a stream that you must close, or null for a tombstone
     */
    public InputStream open(ConsumerRecord<?, byte[]> record) {
        if (!engine.isReference(record.value(), record.headers())) {
            return record.value() == null ? null : new ByteArrayInputStream(record.value());
        }
        return new PayloadStream(Operation.download(engine, record.value()));
    }

    /**
     * Makes a URL at which anyone can download a payload. Its object must be neither compressed nor encrypted.
     *
     * @param record the record as it was polled
     * @param expires how long the URL works, up to 7 days
     * @return the presigned URL
     */
    public String link(ConsumerRecord<?, byte[]> record, Duration expires) {
        if (!engine.isReference(record.value(), record.headers())) {
            throw new ClaimCheckException("InvalidInput", "the record has no payload in the store");
        }
        try (Operation link = Operation.link(engine, record.value(), expires)) {
            return new String(link.next(), StandardCharsets.UTF_8);
        }
    }

    /** Ends every call in progress. The native threads stop when nothing uses a store any more. */
    @Override
    public void close() {
        engine.close();
    }
}
