package kafkaclaimcheck;

import org.apache.kafka.common.errors.InterruptException;

/** Ends a call when its thread is interrupted, or its timeout has passed. A negative timeout means no limit. */
record Deadline(long startNanos, long millis) {
    /** How long a wait lasts before the next check. */
    static final int TICK_MILLIS = 50;

    static Deadline after(long millis) {
        return new Deadline(System.nanoTime(), millis);
    }

    boolean hasPassed() {
        return millis >= 0 && (System.nanoTime() - startNanos) / 1_000_000 >= millis;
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
