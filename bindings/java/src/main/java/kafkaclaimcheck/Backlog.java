package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** One partition's records that Kafka's consumer has fetched, and the application has not been given. */
final class Backlog {
    /** What a record is charged beyond its bytes. */
    private static final int OVERHEAD = 200;

    private static final long RETRY_MILLIS = 1_000;
    private static final long WARN_EVERY_MILLIS = 10_000;
    private static final long NEVER = Long.MIN_VALUE;

    final TopicPartition partition;
    boolean isPausedByUser;

    /** Whether Kafka's consumer is paused because the backlog is full. */
    boolean isThrottled;

    /** What the first record has thrown, for the next poll to throw. It may be null. */
    RuntimeException failure;

    /** Whether the first record's object is missing, and Kafka has yet to be asked whether it still has the record. */
    boolean isInDoubt;

    /** Kafka has deleted the records below this. */
    long logStart;

    /** The offset of a record in doubt that is being fetched again, or -1. */
    long refetched = -1;

    private final Deque<ConsumerRecord<byte[], byte[]>> records = new ArrayDeque<>();

    /** The values of the records that are references. */
    private final Deque<byte[]> references = new ArrayDeque<>();

    private long bytes;

    /** The position after the last fetched record, or null if it is not known. */
    private OffsetAndMetadata end;

    private Deadline rest;
    private Deadline quiet = Deadline.after(0);

    // Metrics read these from other threads.
    private volatile long waitingSince = NEVER;
    private volatile long blockedSince = NEVER;

    Backlog(TopicPartition partition) {
        this.partition = partition;
    }

    void add(ConsumerRecord<byte[], byte[]> record, boolean isReference) {
        if (isReference) {
            references.add(record.value());
        }
        records.add(record);
        bytes += weight(record);
    }

    void endAt(OffsetAndMetadata position) {
        end = position;
    }

    /** Returns null if there is none. */
    ConsumerRecord<byte[], byte[]> first() {
        return records.peek();
    }

    boolean isFirstAReference() {
        return !references.isEmpty() && references.peek() == records.element().value();
    }

    List<byte[]> references(int limit) {
        return references.isEmpty()
                ? List.of()
                : references.stream().limit(limit).toList();
    }

    void removeFirst() {
        if (isFirstAReference()) {
            references.remove();
        }
        bytes -= weight(records.remove());
        if (waitingSince != NEVER) {
            waitingSince = blockedSince = NEVER;
        }
        refetched = -1;
        if (records.isEmpty()) {
            logStart = 0;
        }
    }

    /** Forgets the records, because the position has changed. */
    void clear() {
        records.clear();
        references.clear();
        bytes = logStart = 0;
        refetched = -1;
        end = null;
        failure = null;
        rest = null;
        isInDoubt = false;
        waitingSince = blockedSince = NEVER;
    }

    /** Forgets the records, to fetch them again from the first. The partition's health stays as it is. */
    void refetch() {
        long offset = first().offset();
        long waiting = waitingSince;
        long blocked = blockedSince;
        clear();
        refetched = offset;
        waitingSince = waiting;
        blockedSince = blocked;
    }

    /** Returns the position that passes no record in the backlog, or null if it is empty and the end is not known. */
    OffsetAndMetadata position() {
        ConsumerRecord<?, ?> first = first();
        return first == null ? end : new OffsetAndMetadata(first.offset(), first.leaderEpoch(), "");
    }

    int size() {
        return records.size();
    }

    boolean isFull(long byteLimit, int referenceLimit) {
        return bytes >= byteLimit || references.size() >= referenceLimit;
    }

    /** Returns whether the application is waiting for the first record. */
    boolean isAwaited() {
        return !isPausedByUser && !records.isEmpty();
    }

    /** Leaves the first record alone for a moment, so that it neither spins nor keeps other partitions from flowing. */
    void rest() {
        rest = Deadline.after(RETRY_MILLIS);
    }

    boolean isResting() {
        return rest != null && !rest.hasPassed();
    }

    void noteWaiting() {
        if (waitingSince == NEVER) {
            waitingSince = System.nanoTime();
        }
    }

    void noteBlocked(Throwable cause) {
        noteWaiting();
        blockedSince = waitingSince;
        if (quiet.hasPassed()) {
            Native.LOG.warn("{} waits at offset {}: {}", partition, first().offset(), cause.getMessage());
            quiet = Deadline.after(WARN_EVERY_MILLIS);
        }
    }

    double waitingSeconds() {
        return secondsSince(waitingSince);
    }

    double blockedSeconds() {
        return secondsSince(blockedSince);
    }

    private static double secondsSince(long nanos) {
        return nanos == NEVER ? 0 : (System.nanoTime() - nanos) / 1e9;
    }

    private static long weight(ConsumerRecord<byte[], byte[]> record) {
        return OVERHEAD + Engine.length(record.key()) + Engine.length(record.value()) + Engine.size(record.headers());
    }
}
