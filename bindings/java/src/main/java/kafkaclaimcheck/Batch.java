package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.BiFunction;
import java.util.function.Function;
import kafkaclaimcheck.Operation.Action;
import kafkaclaimcheck.Operation.Input;
import org.apache.kafka.common.errors.InterruptException;

/**
 * The results of a batch call, in the order of its records. Several payloads are transferred at once, using at most
 * 128 MiB.
 *
 * <p>A batch is not thread-safe, and can be iterated only once. Closing it cancels the remaining transfers.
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

    /** The records that have been taken from the caller's iterator, and have no result yet. */
    private final Deque<R> window = new ArrayDeque<>();

    /** The transfers of the records in the window, or null if they have not been started. */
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
        return !window.isEmpty() || records.hasNext();
    }

    /**
     * Waits for the next record's result.
     *
     * @return the record, checked in or out
     * @throws ClaimCheckException if that record has failed. The next call continues with the following record
     */
    @Override
    public R next() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        if (operation == null) {
            fillWindow();
        }
        boolean isInterrupted = false;
        try {
            if (operation == null) {
                operation =
                        new Operation(engine, action, window.stream().map(input).toList());
            }
            // There is no deadline, because a timeout would fail this record and leave its result for the next one.
            return output.apply(window.element(), operation.next(Deadline.after(-1)));
        } catch (InterruptException error) {
            isInterrupted = true;
            throw error;
        } catch (ClaimCheckException error) {
            throw error;
        } catch (RuntimeException | Error error) {
            // This record's result may not have been taken. The next call starts over with the records after it.
            endOperation();
            throw error;
        } finally {
            if (!isInterrupted) {
                window.remove();
            }
            if (window.isEmpty()) {
                endOperation();
            }
        }
    }

    @Override
    public void close() {
        if (operation != null) {
            operation.close();
        }
    }

    private void endOperation() {
        close();
        operation = null;
    }

    /** If the caller's iterator throws, the records that it has already returned stay in the window. */
    private void fillWindow() {
        long bytes = window.stream().mapToLong(this::valueSize).sum();
        while (bytes < WINDOW_BYTES && window.size() < WINDOW_RECORDS && records.hasNext()) {
            window.add(records.next());
            bytes += valueSize(window.getLast());
        }
    }

    private long valueSize(R record) {
        byte[] value = input.apply(record).value();
        return value == null ? 0 : value.length;
    }
}
