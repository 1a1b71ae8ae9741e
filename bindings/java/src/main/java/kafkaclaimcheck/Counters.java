package kafkaclaimcheck;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;

/** What one client has sent or received. All serdes share one set for each direction. */
final class Counters {
    final LongAdder inlineRecords = new LongAdder();
    final LongAdder inlineBytes = new LongAdder();
    final LongAdder offloadedRecords = new LongAdder();
    final LongAdder offloadedBytes = new LongAdder();
    final LongAdder errors = new LongAdder();
    final LongAdder erased = new LongAdder();
    final LongAdder expired = new LongAdder();

    private final Set<Wait> waits = ConcurrentHashMap.newKeySet();

    /** A serde's call that is waiting for the store. */
    final class Wait {
        private final long startNanos = System.nanoTime();

        void end() {
            waits.remove(this);
        }
    }

    void count(boolean isOffloaded, byte[] payload) {
        count(isOffloaded, Engine.length(payload));
    }

    void count(boolean isOffloaded, int length) {
        (isOffloaded ? offloadedRecords : inlineRecords).increment();
        (isOffloaded ? offloadedBytes : inlineBytes).add(length);
    }

    Wait beginWait() {
        Wait wait = new Wait();
        waits.add(wait);
        return wait;
    }

    double longestWaitSeconds() {
        return waits.stream()
                .mapToDouble(wait -> (System.nanoTime() - wait.startNanos) / 1e9)
                .max()
                .orElse(0);
    }
}
