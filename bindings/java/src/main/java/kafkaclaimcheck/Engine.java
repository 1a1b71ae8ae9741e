package kafkaclaimcheck;

import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/** A native store, and the settings by which one client or serde classifies records. It is thread-safe. */
final class Engine extends Handle {
    /** What to do with a value. The order is that of the crate's own enum. */
    enum Route {
        INLINE,
        /** It is a reference already, and keeps its marker. */
        FORWARD,
        OFFLOAD
    }

    private static final Route[] ROUTES = Route.values();

    /** The most bytes that the two lengths add to a header. */
    private static final int HEADER_FRAMING = 10;

    private final long threshold;
    private final long timeoutMillis;
    private final int lookahead = Native.lookahead();

    /** Null for the default, which resolves only a value that says that it is a reference. */
    private final Boolean resolvesUnmarked;

    Engine(ClaimCheckConfig config, boolean resolvesUnmarkedByDefault) {
        super(open(config), null);
        threshold = config.threshold();
        timeoutMillis = config.timeoutMillis();
        resolvesUnmarked = config.resolvesUnmarked().orElse(resolvesUnmarkedByDefault ? Boolean.TRUE : null);
    }

    Deadline deadline() {
        return Deadline.after(timeoutMillis);
    }

    /** How many references of one queue to pass to {@link #prepare}. */
    int lookahead() {
        return lookahead;
    }

    /** Any argument may be null. */
    Route route(byte[] key, byte[] value, Headers headers) {
        if (value == null) {
            return Route.INLINE;
        }
        return ROUTES[Native.route(threshold, value, length(key) + size(headers), Marker.isOn(headers))];
    }

    boolean isReference(byte[] value, Headers headers) {
        if (value == null) {
            return false;
        }
        return Marker.isOn(headers)
                || (!Boolean.FALSE.equals(resolvesUnmarked)
                        && Native.isUnmarkedReference(value, resolvesUnmarked != null));
    }

    /** Starts to download each queue of references, and waits up to the timeout for the first of any queue. */
    void prepare(List<List<byte[]>> queues, int millis) {
        ByteArrayOutputStream references = new ByteArrayOutputStream();
        IntStream.Builder layout = IntStream.builder();
        for (List<byte[]> queue : queues) {
            for (byte[] reference : queue) {
                references.writeBytes(reference);
                layout.add(reference.length);
            }
            layout.add(-1);
        }
        run(store ->
                Native.prepare(store, references.toByteArray(), layout.build().toArray(), millis));
        Native.forwardLog();
    }

    /**
     * Returns a prepared payload, or null if it is not here yet or has more than {@code room} bytes.
     *
     * @throws StoreException if the store has failed the download so far
     * @throws ClaimCheckException if the record is at fault
     */
    byte[] take(byte[] reference, long room) {
        return call(store -> Native.take(store, reference, room));
    }

    /** Waits for the payload of a queue's first reference, and reads ahead on the others. */
    byte[] fetch(List<byte[]> queue, Patience patience) {
        while (true) {
            prepare(List.of(queue), Deadline.TICK_MILLIS);
            try {
                byte[] payload = take(queue.get(0), Long.MAX_VALUE);
                if (payload != null) {
                    return payload;
                }
            } catch (StoreException failure) {
                patience.endure(failure);
            }
            patience.check();
        }
    }

    static int length(byte[] bytes) {
        return bytes == null ? 0 : bytes.length;
    }

    static long size(Headers headers) {
        long size = 0;
        for (Header header : headers == null ? new Header[0] : headers.toArray()) {
            size += HEADER_FRAMING + header.key().getBytes(StandardCharsets.UTF_8).length + length(header.value());
        }
        return size;
    }

    private static long open(ClaimCheckConfig config) {
        try (Handle settings = new Handle(Native.newSettings(config.storeUrl()), null)) {
            config.forEachOption((name, value) -> settings.run(handle -> Native.setOption(handle, name, value)));
            return settings.call(Native::open);
        } catch (ClaimCheckException error) {
            throw new ConfigException("Invalid configuration " + ClaimCheckConfig.inProperties(error.getMessage()));
        }
    }
}
