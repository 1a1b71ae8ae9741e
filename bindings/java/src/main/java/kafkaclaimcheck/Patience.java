package kafkaclaimcheck;

import java.util.function.BooleanSupplier;

/** How long one call goes on waiting for a store that fails. */
final class Patience {
    /** A denial can pass by itself, as when a token is being renewed. One that lasts longer needs an operator. */
    private static final long DENIAL_MILLIS = 10_000;

    private static final long WARN_EVERY_MILLIS = 10_000;

    private final String topic;
    private final Deadline deadline;
    private final BooleanSupplier mayFail;
    private Deadline quiet = Deadline.after(0);
    private Deadline denial;
    private ClaimCheckException last;

    /** {@code mayFail} is asked whether a {@link ClaimCheckError} would lose no record. */
    Patience(String topic, Deadline deadline, BooleanSupplier mayFail) {
        this.topic = topic;
        this.deadline = deadline;
        this.mayFail = mayFail;
    }

    /** Waits out every failure of the store. */
    static Patience endless(String topic, Deadline deadline) {
        return new Patience(topic, deadline, () -> false);
    }

    /** Notes a failure of the store. It throws if that will not pass by itself. */
    void endure(ClaimCheckException failure) {
        last = failure;
        if (failure.kind().equals("Unavailable")) {
            denial = null;
        } else if (denial == null) {
            denial = Deadline.after(DENIAL_MILLIS);
        } else if (denial.hasPassed()) {
            if (mayFail.getAsBoolean()) {
                throw new ClaimCheckError(failure);
            }
            denial = null;
        }
        if (quiet.hasPassed()) {
            Native.LOG.warn("A record of {} waits, and is tried again: {}", topic, failure.getMessage());
            quiet = Deadline.after(WARN_EVERY_MILLIS);
        }
    }

    /** Throws if the thread is interrupted or the time is up. */
    void check() {
        if (last != null && deadline.hasPassed() && !Thread.currentThread().isInterrupted()) {
            throw last;
        }
        deadline.check();
    }
}
