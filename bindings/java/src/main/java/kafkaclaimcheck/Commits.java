package kafkaclaimcheck;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.OffsetCommitCallback;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;

/** Every kind of commit. Kafka's consumer has read ahead, so it is never left to choose the offsets. */
final class Commits {
    private static final Duration CLOSE_WITHIN = Duration.ofSeconds(30);

    private final Consumer<byte[], byte[]> inner;
    private final Backlogs backlogs;
    private final List<? extends ConsumerInterceptor<?, ?>> interceptors;
    private final long intervalMillis;

    /** When the next automatic commit is due, or null if there are none. */
    private Deadline due;

    Commits(
            ClientSetup setup,
            Consumer<byte[], byte[]> inner,
            Backlogs backlogs,
            List<? extends ConsumerInterceptor<?, ?>> interceptors) {
        this.inner = inner;
        this.backlogs = backlogs;
        this.interceptors = interceptors;
        intervalMillis = setup.config.getInt(ConsumerConfig.AUTO_COMMIT_INTERVAL_MS_CONFIG);
        boolean isAutomatic = hasGroup(setup) && setup.config.getBoolean(ConsumerConfig.ENABLE_AUTO_COMMIT_CONFIG);
        due = isAutomatic ? Deadline.after(intervalMillis) : null;
    }

    static boolean hasGroup(ClientSetup setup) {
        return setup.config.getString(ConsumerConfig.GROUP_ID_CONFIG) != null;
    }

    /** Either argument may be null, here and in {@link #commitAsync}. */
    void commitSync(Map<TopicPartition, OffsetAndMetadata> chosen, Duration timeout) {
        Map<TopicPartition, OffsetAndMetadata> offsets = chosen == null ? backlogs.positions() : chosen;
        if (timeout == null) {
            inner.commitSync(offsets);
        } else {
            inner.commitSync(offsets, timeout);
        }
        intercept(offsets);
    }

    void commitAsync(Map<TopicPartition, OffsetAndMetadata> chosen, OffsetCommitCallback callback) {
        inner.commitAsync(chosen == null ? backlogs.positions() : chosen, (offsets, failure) -> {
            if (failure == null) {
                intercept(offsets);
            }
            if (callback != null) {
                callback.onComplete(offsets, failure);
            } else if (failure != null) {
                Native.LOG.warn("Cannot commit {}: {}", offsets, failure.getMessage());
            }
        });
    }

    /** Returns how long a poll may wait before it calls {@link #commitIfDue} again. */
    long millisUntilDue() {
        return due == null ? Long.MAX_VALUE : Math.max(Deadline.TICK_MILLIS, due.millisLeft());
    }

    void commitIfDue() {
        if (due != null && due.hasPassed()) {
            due = Deadline.after(intervalMillis);
            commitAsync(null, null);
        }
    }

    /** Makes the automatic commit that precedes the loss of partitions. As in Kafka's consumer, it throws nothing. */
    void commitBeforeLeaving(Duration timeout) {
        if (due == null || inner.assignment().isEmpty()) {
            return;
        }
        try {
            commitSync(null, timeout);
        } catch (WakeupException early) {
            commitBeforeLeaving(timeout);
            inner.wakeup();
        } catch (KafkaException failure) {
            Native.LOG.warn("Cannot commit before giving up partitions: {}", failure.getMessage());
        }
    }

    /** Makes the last automatic commit. The timeout may be null. */
    void close(Duration timeout) {
        commitBeforeLeaving(Objects.requireNonNullElse(timeout, CLOSE_WITHIN));
        due = null;
    }

    private void intercept(Map<TopicPartition, OffsetAndMetadata> offsets) {
        // The consumer of the new group protocol reports an empty commit as null.
        if (offsets != null && !offsets.isEmpty()) {
            Plugins.notifyAll(interceptors, interceptor -> interceptor.onCommit(offsets));
        }
    }
}
