package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.function.BiFunction;
import java.util.function.Function;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.errors.InterruptException;

/**
 * The results of a batch call, in the order of its records. Several payloads move at once, within 128 MiB.
 *
 * <p>It is for one thread, and can be iterated once. Closing it cancels the transfers that are left.
 *
 * @param <R> the type of the records
 */
public final class Batch<R> implements Iterator<R>, Iterable<R>, AutoCloseable {
    /** The most bytes of values that are copied to the native library at a time. */
    private static final long WINDOW_BYTES = 128 << 20;

    private static final int WINDOW_RECORDS = 10_000;

    private final Engine engine;
    private final Action action;
    private final Iterator<? extends R> records;
    private final Function<R, Input> input;
    private final BiFunction<R, Body, R> output;
    private final Deque<R> started = new ArrayDeque<>();
    private Operation operation;

    Batch(
            Engine engine,
            Action action,
            Iterable<? extends R> records,
            Function<R, Input> input,
            BiFunction<R, Body, R> output) {
        this.engine = engine;
        this.action = action;
        this.records = records.iterator();
        this.input = input;
        this.output = output;
    }

    @Override
    public Iterator<R> iterator() {
        return this;
    }

    @Override
    public boolean hasNext() {
        return !started.isEmpty() || records.hasNext();
    }

    /**
     * Waits for the next record's result.
     *
     * @return the record, checked in or out
     * @throws ClaimCheckException if that record has failed. The next call goes on with the record after it
     */
    @Override
    public R next() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        if (started.isEmpty()) {
            startWindow();
        }
        boolean isTaken = true;
        try {
            // Without a deadline: a wait that ends early leaves its result to be taken, and only an interrupt may do
            // that.
            Body body = operation.next(Deadline.after(-1));
            return output.apply(started.element(), body);
        } catch (InterruptException error) {
            isTaken = false;
            throw error;
        } finally {
            // Whatever else goes wrong, the next result is the next record's.
            if (isTaken) {
                started.remove();
            }
            if (started.isEmpty()) {
                close();
            }
        }
    }

    @Override
    public void close() {
        if (operation != null) {
            operation.close();
        }
    }

    private void startWindow() {
        List<Input> inputs = new ArrayList<>();
        List<R> window = new ArrayList<>();
        for (long bytes = 0; bytes < WINDOW_BYTES && inputs.size() < WINDOW_RECORDS && records.hasNext(); ) {
            R record = records.next();
            Input next = input.apply(record);
            window.add(record);
            inputs.add(next);
            bytes += next.value() == null ? 0 : next.value().length;
        }
        operation = new Operation(engine, action, inputs);
        started.addAll(window);
    }
}
