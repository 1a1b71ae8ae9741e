package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** The downloads of a batch. They are the store's own, so a batch that is abandoned holds no memory. */
final class CheckOuts<K> implements Batch.Transfers<ConsumerRecord<K, byte[]>> {
    private final Engine engine;
    private final Deque<ConsumerRecord<K, byte[]>> records = new ArrayDeque<>();
    private final Deque<ConsumerRecord<K, byte[]>> references = new ArrayDeque<>();

    CheckOuts(Engine engine) {
        this.engine = engine;
    }

    @Override
    public int add(ConsumerRecord<K, byte[]> record) {
        if (engine.isReference(record.value(), record.headers())) {
            references.add(record);
        }
        records.add(record);
        return Engine.length(record.value());
    }

    /** It waits out every failure of the store, since the caller's consumer would commit the records after a throw. */
    @Override
    public ConsumerRecord<K, byte[]> first() {
        ConsumerRecord<K, byte[]> record = records.element();
        byte[] value = record.value();
        if (references.peek() == record) {
            List<byte[]> queue = references.stream()
                    .limit(engine.lookahead())
                    .map(ConsumerRecord::value)
                    .toList();
            value = engine.fetch(queue, Patience.endless(record.topic(), engine.deadline()));
        }
        return Records.with(record, record.key(), value, value, Marker.copy(record.headers(), false));
    }

    @Override
    public int removeFirst() {
        ConsumerRecord<K, byte[]> record = records.remove();
        if (references.peek() == record) {
            references.remove();
        }
        return Engine.length(record.value());
    }

    @Override
    public void close() {}
}
