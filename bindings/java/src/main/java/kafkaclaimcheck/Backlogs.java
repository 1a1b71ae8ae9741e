package kafkaclaimcheck;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.OptionalLong;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.InvalidOffsetException;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.errors.WakeupException;

/** The backlog of each partition. It keeps Kafka's consumer paused where one is full, and knows the true positions. */
final class Backlogs {
    /** Shared among the partitions. Small records have to be read this far ahead for downloads to overlap. */
    private static final long READ_AHEAD_BYTES = 32 << 20;

    private final Consumer<byte[], byte[]> inner;
    private final Engine engine;
    private final ClientMetrics metrics;

    /** The least recently served comes first. */
    private final Map<TopicPartition, Backlog> backlogs = new LinkedHashMap<>();

    private final Map<TopicPartition, Runnable> unwatch = new HashMap<>();

    /** Those whose position has moved since the last poll returned. */
    private final Set<Backlog> moved = new HashSet<>();

    Backlogs(Consumer<byte[], byte[]> inner, Engine engine, ClientMetrics metrics) {
        this.inner = inner;
        this.engine = engine;
        this.metrics = metrics;
    }

    /** Polls Kafka's consumer, which also keeps the membership alive. Returns whether that gave any records. */
    boolean fetch(long millis) {
        throttle();
        ConsumerRecords<byte[], byte[]> fetched = inner.poll(Duration.ofMillis(millis));
        for (TopicPartition partition : fetched.partitions()) {
            add(of(partition), fetched.records(partition));
        }
        // The position can be past the last record, or move without any, as over a transaction's marker.
        Records.nextOffsets(fetched).forEach((partition, position) -> {
            Backlog backlog = of(partition);
            backlog.endAt(position);
            if (backlog.size() == 0) {
                moved.add(backlog);
            }
        });
        return !fetched.isEmpty();
    }

    List<Backlog> awaited() {
        List<Backlog> awaited = new ArrayList<>();
        for (Backlog backlog : backlogs.values()) {
            if (backlog.isAwaited()) {
                awaited.add(backlog);
            }
        }
        return awaited;
    }

    void noteServed(Backlog backlog) {
        moved.add(backlog);
        backlogs.put(backlog.partition, backlogs.remove(backlog.partition));
    }

    /** Returns the positions that have moved since the last call. */
    Map<TopicPartition, OffsetAndMetadata> takeMoved() {
        Map<TopicPartition, OffsetAndMetadata> positions = new HashMap<>();
        moved.forEach(backlog -> positions.compute(backlog.partition, (partition, none) -> backlog.position()));
        moved.clear();
        return positions;
    }

    /** Returns the offset of a partition's first record that is fetched and not returned. */
    OptionalLong firstOffset(TopicPartition partition) {
        return size(partition) == 0
                ? OptionalLong.empty()
                : OptionalLong.of(backlogs.get(partition).first().offset());
    }

    int size(TopicPartition partition) {
        Backlog backlog = backlogs.get(partition);
        return backlog == null ? 0 : backlog.size();
    }

    /** Returns what to commit: for each partition that has a position, the one that passes no record in its backlog. */
    Map<TopicPartition, OffsetAndMetadata> positions() {
        Map<TopicPartition, OffsetAndMetadata> positions = new HashMap<>();
        for (TopicPartition partition : inner.assignment()) {
            OffsetAndMetadata known =
                    backlogs.containsKey(partition) ? backlogs.get(partition).position() : null;
            positions.compute(partition, (same, none) -> size(partition) > 0 ? known : innerPosition(partition, known));
        }
        return positions;
    }

    void pause(Collection<TopicPartition> partitions) {
        inner.pause(partitions);
        partitions.forEach(partition -> of(partition).isPausedByUser = true);
    }

    void resume(Collection<TopicPartition> partitions) {
        inner.resume(partitions);
        for (TopicPartition partition : partitions) {
            Backlog backlog = of(partition);
            backlog.isPausedByUser = backlog.isThrottled = false;
        }
    }

    Set<TopicPartition> paused() {
        return inner.paused().stream()
                .filter(partition -> of(partition).isPausedByUser)
                .collect(Collectors.toUnmodifiableSet());
    }

    /** Forgets the records of partitions whose position has changed. */
    void clear(Collection<TopicPartition> partitions) {
        partitions.stream().map(backlogs::get).filter(Objects::nonNull).forEach(Backlog::clear);
    }

    /**
     * Forgets partitions that are being taken away. Kafka's consumer keeps them for a moment, or longer if a listener
     * throws, and a commit would then take its position. So that goes back to the first record that was not returned.
     */
    void giveUp(Collection<TopicPartition> partitions) {
        Set<TopicPartition> assigned = inner.assignment();
        for (TopicPartition partition : partitions) {
            if (assigned.contains(partition)) {
                firstOffset(partition).ifPresent(offset -> inner.seek(partition, offset));
            }
        }
        remove(Set.copyOf(partitions)::contains);
    }

    /** Forgets partitions that are no longer assigned. */
    void remove(Predicate<TopicPartition> isGone) {
        for (TopicPartition partition :
                backlogs.keySet().stream().filter(isGone).toList()) {
            moved.remove(backlogs.remove(partition));
            unwatch.remove(partition).run();
        }
    }

    /**
     * Finds out whether Kafka still has a record whose object is missing. Cleanup is right to delete the object of one
     * that retention or compaction has removed since it was fetched. Only fetching it again reveals the latter.
     */
    void investigate(Backlog backlog) {
        TopicPartition partition = backlog.partition;
        try {
            backlog.logStart = inner.beginningOffsets(List.of(partition), Duration.ofSeconds(1))
                    .get(partition);
        } catch (TimeoutException error) {
            backlog.noteBlocked(error);
            backlog.rest();
            return;
        }
        backlog.isInDoubt = false;
        if (backlog.first().offset() >= backlog.logStart) {
            inner.seek(partition, backlog.first().offset());
            backlog.refetch();
        }
    }

    private void add(Backlog backlog, List<ConsumerRecord<byte[], byte[]>> records) {
        if (records.isEmpty()) {
            return;
        }
        if (backlog.size() == 0 && backlog.refetched >= 0 && records.get(0).offset() != backlog.refetched) {
            metrics.counters.expired.increment();
            backlog.refetched = -1;
        }
        for (ConsumerRecord<byte[], byte[]> record : records) {
            backlog.add(record, engine.isReference(record.value(), record.headers()));
        }
        ConsumerRecord<?, ?> last = records.get(records.size() - 1);
        backlog.endAt(new OffsetAndMetadata(last.offset() + 1, last.leaderEpoch(), ""));
    }

    /** A paused consumer keeps what it has fetched, so nothing is fetched twice. */
    private void throttle() {
        long share = READ_AHEAD_BYTES / Math.max(1, backlogs.size());
        for (Backlog backlog : backlogs.values()) {
            boolean isFull = backlog.isFull(share, engine.lookahead());
            if (isFull != backlog.isThrottled && !backlog.isPausedByUser) {
                if (isFull) {
                    inner.pause(List.of(backlog.partition));
                } else {
                    inner.resume(List.of(backlog.partition));
                }
                backlog.isThrottled = isFull;
            }
        }
    }

    /** Returns null if Kafka's consumer has no position. Only {@code known}, which may be null, has the leader epoch. */
    private OffsetAndMetadata innerPosition(TopicPartition partition, OffsetAndMetadata known) {
        try {
            long offset = inner.position(partition, Duration.ZERO);
            return known != null && known.offset() == offset ? known : new OffsetAndMetadata(offset);
        } catch (TimeoutException | InvalidOffsetException none) {
            return null;
        } catch (WakeupException early) {
            // It is meant for a call that blocks.
            inner.wakeup();
            return null;
        }
    }

    private Backlog of(TopicPartition partition) {
        return backlogs.computeIfAbsent(partition, same -> {
            Backlog backlog = new Backlog(partition);
            unwatch.put(partition, metrics.watch(backlog));
            return backlog;
        });
    }
}
