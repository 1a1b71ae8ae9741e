package kafkaclaimcheck;

import java.util.Iterator;
import java.util.NoSuchElementException;

/**
 * The results of a batch call, in the order of its records. Several payloads are transferred at once, within a
 * budget that all batches of the store share.
 *
 * <p>A batch is not thread-safe, and can be iterated only once. Closing it cancels the remaining uploads.
 *
 * @param <R> the type of the records
 */
public final class Batch<R> implements Iterator<R>, Iterable<R>, AutoCloseable {
    /** How far a batch looks ahead in the caller's records. */
    private static final long WINDOW_BYTES = 128 << 20;

    private static final int WINDOW_RECORDS = 10_000;

    /** Transfers the payloads of the records that it has been given, in order. */
    interface Transfers<R> extends AutoCloseable {
        /** Returns the bytes that the record holds. */
        int add(R record);

        /** Waits for the first record's result. The record stays first. */
        R first();

        /** Returns the bytes that the first record held. */
        int removeFirst();

        @Override
        void close();
    }

    private final Iterator<? extends R> records;
    private final Transfers<R> transfers;
    private long windowBytes;
    private int windowRecords;
    private boolean isClosed;

    Batch(Iterable<? extends R> records, Transfers<R> transfers) {
        this.records = records.iterator();
        this.transfers = transfers;
    }

    @Override
    public Iterator<R> iterator() {
        return this;
    }

    @Override
    public boolean hasNext() {
        return windowRecords > 0 || records.hasNext();
    }

    /**
     * Waits for the next record's result. After an interrupt or an {@code Error}, the next call tries the same record.
     *
     * @return the record, checked in or out
     * @throws ClaimCheckException if that record has failed. The next call continues with the following record
     */
    @Override
    public R next() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        // If the caller's iterator throws, the records that it has already returned stay in the window.
        while (windowBytes < WINDOW_BYTES && windowRecords < WINDOW_RECORDS && records.hasNext()) {
            windowBytes += transfers.add(records.next());
            windowRecords++;
        }
        try {
            if (isClosed) {
                throw new ClaimCheckException("Closed", "the batch has been closed");
            }
            R result = transfers.first();
            removeFirst();
            return result;
        } catch (ClaimCheckException failure) {
            removeFirst();
            throw failure;
        }
    }

    @Override
    public void close() {
        isClosed = true;
        transfers.close();
    }

    private void removeFirst() {
        windowBytes -= transfers.removeFirst();
        windowRecords--;
    }
}
