package kafkaclaimcheck;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.errors.InterruptException;

/** Ends a call when its thread is interrupted, or its timeout has passed. A negative timeout means no limit. */
record Deadline(long startNanos, long millis) {
    /** How long a wait lasts before the next check. */
    static final int TICK_MILLIS = 20;

    static Deadline after(long millis) {
        return new Deadline(System.nanoTime(), millis);
    }

    /** Takes a timeout as Kafka's clients do. */
    static Deadline after(Duration timeout) {
        if (timeout.isNegative()) {
            throw new IllegalArgumentException("The timeout cannot be negative.");
        }
        return after(TimeUnit.MILLISECONDS.convert(timeout));
    }

    long millisLeft() {
        return millis < 0 ? Long.MAX_VALUE : Math.max(0, millis - (System.nanoTime() - startNanos) / 1_000_000);
    }

    /** Returns how long the next wait may last. */
    int tick() {
        return (int) Math.min(TICK_MILLIS, millisLeft());
    }

    boolean hasPassed() {
        return millisLeft() == 0;
    }

    void check() {
        Native.forwardLog();
        if (Thread.currentThread().isInterrupted()) {
            throw new InterruptException("interrupted while waiting for the payload store");
        }
        if (hasPassed()) {
            throw new ClaimCheckException("Unavailable", "the store took more than claim.check.timeout.ms, " + millis);
        }
    }
}
