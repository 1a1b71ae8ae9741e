package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.Deque;
import kafkaclaimcheck.Engine.Route;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Headers;

/** The uploads of a batch. Each starts once the store's budget has room, and needs nobody to await it. */
final class CheckIns<K> implements Batch.Transfers<ProducerRecord<K, byte[]>> {
    private record Routed<K>(ProducerRecord<K, byte[]> record, Route route) {}

    private final Engine engine;
    private final Deque<Routed<K>> records = new ArrayDeque<>();

    /** The records to offload are those of {@code started}, followed by these. */
    private final Deque<ProducerRecord<K, byte[]>> unstarted = new ArrayDeque<>();

    private final Deque<Upload> started = new ArrayDeque<>();

    CheckIns(Engine engine) {
        this.engine = engine;
    }

    static <K> ProducerRecord<K, byte[]> with(ProducerRecord<K, ?> record, byte[] value, boolean isReference) {
        Headers headers = Marker.copy(record.headers(), isReference);
        return new ProducerRecord<>(
                record.topic(), record.partition(), record.timestamp(), record.key(), value, headers);
    }

    @Override
    public int add(ProducerRecord<K, byte[]> record) {
        Route route = engine.route(null, record.value(), record.headers());
        records.add(new Routed<>(record, route));
        if (route == Route.OFFLOAD) {
            unstarted.add(record);
        }
        return Engine.length(record.value());
    }

    @Override
    public ProducerRecord<K, byte[]> first() {
        Routed<K> first = records.element();
        startUploads();
        if (first.route() != Route.OFFLOAD) {
            return with(first.record(), first.record().value(), first.route() == Route.FORWARD);
        }
        return with(first.record(), started.element().finish(engine.deadline()), true);
    }

    @Override
    public int removeFirst() {
        Routed<K> first = records.remove();
        if (first.route() == Route.OFFLOAD && started.isEmpty()) {
            unstarted.remove();
        } else if (first.route() == Route.OFFLOAD) {
            started.remove().close();
        }
        return Engine.length(first.record().value());
    }

    @Override
    public void close() {
        started.forEach(Upload::close);
    }

    /** Only the first record may queue for memory. Another would hold up other callers while this one is away. */
    private void startUploads() {
        for (ProducerRecord<K, byte[]> record; (record = unstarted.peek()) != null; unstarted.remove()) {
            Upload upload = new Upload(engine, record.topic(), record.value(), Upload.Purpose.CHECK_IN);
            boolean isFirst = started.isEmpty() && records.element().route() == Route.OFFLOAD;
            if (!upload.start(0) && !isFirst) {
                upload.close();
                return;
            }
            started.add(upload);
        }
    }
}
