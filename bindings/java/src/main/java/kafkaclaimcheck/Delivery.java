package kafkaclaimcheck;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Deserializer;

/**
 * Gathers one poll's records: the front of each backlog, as far as its payloads are ready and the limits allow.
 *
 * <p>A record leaves its backlog only once it is in the batch. From then on nothing may throw, or it would be lost. So a
 * failure waits in its backlog for the next round.
 */
final class Delivery<K, V> {
    private final Backlogs backlogs;
    private final Engine engine;
    private final Counters counters;
    private final Deserializer<K> keys;
    private final Deserializer<V> values;
    private final ConsumerRole role;
    private final int maxRecords;
    private final long maxBytes;

    private int count;
    private long bytes;

    Delivery(
            ClientSetup setup,
            Backlogs backlogs,
            Engine engine,
            Counters counters,
            Deserializer<K> keys,
            Deserializer<V> values,
            ConsumerRole role) {
        this.backlogs = backlogs;
        this.engine = engine;
        this.counters = counters;
        this.keys = keys;
        this.values = values;
        this.role = role;
        maxRecords = setup.config.getInt(ConsumerConfig.MAX_POLL_RECORDS_CONFIG);
        maxBytes = setup.claimCheck.maxPollBytes();
    }

    /** Waits up to the timeout for a download. Returns null if no position has moved. */
    ConsumerRecords<K, V> next(int millis) {
        List<Backlog> awaited = backlogs.awaited();
        boolean isWaiting = !awaited.isEmpty();
        awaited.removeIf(Backlog::isResting);
        awaited.forEach(this::settle);
        awaited.removeIf(backlog -> backlog.isInDoubt || backlog.size() == 0);
        if (isWaiting) {
            prepare(awaited, millis);
        }

        Map<TopicPartition, List<ConsumerRecord<K, V>>> batch = new HashMap<>();
        count = 0;
        bytes = 0;
        try {
            awaited.forEach(backlog -> gather(backlog, batch));
        } catch (RuntimeException | Error shortage) {
            // If the heap is full, the application may free it by finishing these records.
            if (count == 0) {
                throw shortage;
            }
        }
        batch.values().removeIf(List::isEmpty);
        Map<TopicPartition, OffsetAndMetadata> moved = backlogs.takeMoved();
        return batch.isEmpty() && moved.isEmpty() ? null : Records.of(batch, moved);
    }

    private void settle(Backlog backlog) {
        if (backlog.failure != null) {
            RuntimeException failure = backlog.failure;
            backlog.failure = null;
            backlog.refetched = -1;
            backlog.rest();
            throw failure;
        }
        if (backlog.isInDoubt) {
            backlogs.investigate(backlog);
        }
    }

    private void prepare(List<Backlog> awaited, int millis) {
        List<List<byte[]>> queues = new ArrayList<>();
        boolean hasReadyRecord = false;
        for (Backlog backlog : awaited) {
            hasReadyRecord |= !backlog.isFirstAReference();
            queues.add(backlog.references(engine.lookahead()));
        }
        queues.removeIf(List::isEmpty);
        if (!queues.isEmpty() || !hasReadyRecord) {
            engine.prepare(queues, hasReadyRecord ? 0 : millis);
        }
    }

    private void gather(Backlog backlog, Map<TopicPartition, List<ConsumerRecord<K, V>>> batch) {
        List<ConsumerRecord<K, V>> records = new ArrayList<>(Math.min(backlog.size(), maxRecords - count));
        batch.put(backlog.partition, records);
        int before = backlog.size();
        try {
            while (count < maxRecords && backlog.size() > 0 && gatherFirst(backlog, records)) {
                backlog.removeFirst();
            }
        } catch (RuntimeException failure) {
            backlog.failure = failure;
            backlog.noteBlocked(Objects.requireNonNullElse(failure.getCause(), failure));
        } finally {
            if (backlog.size() < before) {
                backlogs.noteServed(backlog);
            }
        }
    }

    /** Returns whether the first record has been added or passed over. */
    private boolean gatherFirst(Backlog backlog, List<ConsumerRecord<K, V>> records) {
        ConsumerRecord<byte[], byte[]> record = backlog.first();
        boolean isReference = backlog.isFirstAReference();
        byte[] payload = record.value();
        if (isReference) {
            try {
                payload = engine.take(record.value(), bytes == 0 ? Long.MAX_VALUE : Math.max(0, maxBytes - bytes));
            } catch (ClaimCheckException failure) {
                return gatherUnresolved(backlog, failure, records);
            }
            if (payload == null) {
                backlog.noteWaiting();
                return false;
            }
            bytes += payload.length;
        }
        records.add(deserialize(record, payload, null));
        count++;
        counters.count(isReference, payload);
        return true;
    }

    private boolean gatherUnresolved(Backlog backlog, ClaimCheckException failure, List<ConsumerRecord<K, V>> records) {
        ConsumerRecord<byte[], byte[]> record = backlog.first();
        boolean isMissing = failure instanceof MissingPayloadException;
        if (failure instanceof StoreException) {
            backlog.noteBlocked(failure);
            return false;
        }
        if (failure instanceof ErasedPayloadException || (isMissing && record.offset() < backlog.logStart)) {
            (isMissing ? counters.expired : counters.erased).increment();
            Native.LOG.info(
                    "Passing over {} at offset {}, which {}",
                    backlog.partition,
                    record.offset(),
                    isMissing ? "has expired" : "is erased");
            if (!isMissing && role.deletesErased()) {
                records.add(deserialize(record, null, null));
                count++;
            }
            return true;
        }
        if (isMissing && record.offset() != backlog.refetched) {
            backlog.isInDoubt = true;
            return false;
        }
        counters.errors.increment();
        if (values instanceof RecoveringDeserializer) {
            records.add(deserialize(record, record.value(), failure));
            count++;
        } else if (!role.skips().test(record, failure)) {
            throw Records.unreadable(record, false, failure);
        }
        return true;
    }

    /** Deserializers get a copy of the headers, because they may change them and then fail, and be tried again. */
    private ConsumerRecord<K, V> deserialize(
            ConsumerRecord<byte[], byte[]> record, byte[] payload, ClaimCheckException failure) {
        Headers headers = Marker.copy(record.headers(), failure != null);
        boolean isKey = true;
        try {
            K key = record.key() == null ? null : keys.deserialize(record.topic(), headers, record.key());
            isKey = false;
            V value = null;
            if (failure != null) {
                value = ((RecoveringDeserializer<V>) values).recover(record.topic(), headers, payload, failure);
            } else if (payload != null) {
                value = values.deserialize(record.topic(), headers, payload);
            }
            return Records.with(record, key, value, payload, headers);
        } catch (Exception rejection) {
            throw Records.unreadable(record, isKey, rejection);
        }
    }
}
