package kafkaclaimcheck;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;

/** The future of a send that did not go straight to Kafka's producer. It runs the callback once, and then completes. */
final class Outcome extends CompletableFuture<RecordMetadata> implements Callback {
    private final TopicPartition partition;
    private final Callback callback;
    private final AtomicBoolean isKnown = new AtomicBoolean();

    /** The callback may be null. */
    Outcome(ProducerRecord<?, ?> record, Callback callback) {
        this.partition = partitionOf(record);
        this.callback = callback;
    }

    /** Returns what Kafka's producer gives a callback with a failure. */
    static RecordMetadata nowhere(ProducerRecord<?, ?> record) {
        return nowhere(partitionOf(record));
    }

    void fail(Exception failure) {
        onCompletion(nowhere(partition), failure);
    }

    @Override
    public void onCompletion(RecordMetadata metadata, Exception failure) {
        if (isKnown.getAndSet(true)) {
            return;
        }
        try {
            if (callback != null) {
                callback.onCompletion(metadata, failure);
            }
        } catch (Exception | Error error) {
            Native.LOG.error("A callback for a record of {} has failed", partition.topic(), error);
        }
        if (failure == null) {
            complete(metadata);
        } else {
            completeExceptionally(failure);
        }
    }

    /** As in Kafka's producer, a send cannot be cancelled. */
    @Override
    public boolean cancel(boolean mayInterrupt) {
        return false;
    }

    private static TopicPartition partitionOf(ProducerRecord<?, ?> record) {
        return new TopicPartition(
                record.topic(), Objects.requireNonNullElse(record.partition(), RecordMetadata.UNKNOWN_PARTITION));
    }

    private static RecordMetadata nowhere(TopicPartition partition) {
        return new RecordMetadata(partition, -1, -1, -1, -1, -1);
    }
}
