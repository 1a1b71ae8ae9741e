package kafkaclaimcheck;

import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.util.Objects;
import org.apache.kafka.common.errors.InterruptException;

/** A payload that is downloaded as it is read. */
final class PayloadStream extends InputStream {
    private final Operation download;
    private ByteArrayInputStream chunk = new ByteArrayInputStream(new byte[0]);

    /** The first failure. Later reads throw it again, so that it is not mistaken for the end of the payload. */
    private RuntimeException failure;

    PayloadStream(Operation download) {
        this.download = download;
    }

    @Override
    public int read() {
        return fill() ? chunk.read() : -1;
    }

    @Override
    public int read(byte[] bytes, int offset, int length) {
        Objects.checkFromIndexSize(offset, length, bytes.length);
        if (length == 0) {
            return 0;
        }
        return fill() ? chunk.read(bytes, offset, length) : -1;
    }

    @Override
    public void close() {
        download.close();
    }

    private boolean fill() {
        if (chunk.available() == 0 && failure == null) {
            try {
                byte[] next = download.next();
                chunk = next == null ? chunk : new ByteArrayInputStream(next);
            } catch (InterruptException error) {
                throw error;
            } catch (RuntimeException error) {
                failure = error;
            } catch (OutOfMemoryError error) {
                failure = new ClaimCheckException("Io", "a part of the payload was lost, since the heap was full");
                throw error;
            }
        }
        if (failure != null) {
            throw failure;
        }
        return chunk.available() > 0;
    }
}
