package kafkaclaimcheck;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.DescribeTopicsOptions;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** Writes the notes that tell cleanup which cluster and topic a day's objects were sent to. */
final class Notes implements AutoCloseable {
    /** A note is written again after this long, because the topic may have been recreated. */
    private static final long REFRESH_MILLIS = 5 * 60_000;

    private static final long RETRY_MILLIS = 30_000;
    private static final int ASK_WITHIN_MILLIS = 10_000;

    /** A new topic takes a moment to reach every broker. */
    private static final long PAUSE_NANOS = 100_000_000;

    private final ClientSetup setup;
    private final String clientId;
    private final Map<String, Deadline> nextDue = new ConcurrentHashMap<>();

    /** A producer does not reveal topic ids. This is created for the first note. */
    private Admin admin;

    private boolean isClosed;

    Notes(ClientSetup setup, String clientId) {
        this.setup = setup;
        this.clientId = clientId;
    }

    /** Writes the note for an upload's day if it is due. A failure is only logged. */
    void write(String topic, Upload upload) {
        String folder = upload.dayFolder();
        nextDue.values().removeIf(Deadline::hasPassed);
        if (nextDue.putIfAbsent(folder, Deadline.after(REFRESH_MILLIS)) != null) {
            return;
        }
        try {
            Uuid topicId = topicId(topic);
            upload.writeNote(Objects.requireNonNull(setup.clusterId(), "the cluster has no id"), topicId);
        } catch (ExecutionException | InterruptedException | RuntimeException error) {
            Native.LOG.warn(
                    "Cannot leave the note that tells cleanup whose objects {} holds: {}", folder, error.toString());
            nextDue.put(folder, Deadline.after(RETRY_MILLIS));
        }
    }

    @Override
    public synchronized void close() {
        isClosed = true;
        if (admin != null) {
            admin.close(Duration.ZERO);
        }
    }

    private Uuid topicId(String topic) throws ExecutionException, InterruptedException {
        Deadline deadline = Deadline.after(ASK_WITHIN_MILLIS);
        while (true) {
            try {
                DescribeTopicsOptions options = new DescribeTopicsOptions().timeoutMs((int) deadline.millisLeft());
                return admin().describeTopics(List.of(topic), options)
                        .allTopicNames()
                        .get()
                        .get(topic)
                        .topicId();
            } catch (ExecutionException error) {
                if (!(error.getCause() instanceof UnknownTopicOrPartitionException) || deadline.hasPassed()) {
                    throw error;
                }
                LockSupport.parkNanos(PAUSE_NANOS);
            }
        }
    }

    private synchronized Admin admin() {
        if (isClosed) {
            throw new IllegalStateException("the producer has been closed");
        }
        if (admin == null) {
            Map<String, Object> properties = setup.without("metric.reporters", "retries");
            properties.put("client.id", clientId + "-notes");
            admin = Admin.create(properties);
        }
        return admin;
    }
}
