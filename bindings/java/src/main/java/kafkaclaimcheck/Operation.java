package kafkaclaimcheck;

import java.time.Duration;

/** A streamed payload, or the making of a link. Closing it cancels what is left. */
final class Operation extends Handle {
    private final Engine engine;

    private Operation(long handle, Engine engine) {
        super(handle, engine);
        this.engine = engine;
    }

    static Operation upload(Engine engine, String topic) {
        return new Operation(engine.call(store -> Native.streamUp(store, topic)), engine);
    }

    static Operation download(Engine engine, byte[] reference) {
        return new Operation(engine.call(store -> Native.streamDown(store, reference)), engine);
    }

    static Operation link(Engine engine, byte[] reference, Duration expires) {
        return new Operation(engine.call(store -> Native.link(store, reference, expires.toSeconds())), engine);
    }

    /** Waits for the next result. Returns null after the last. */
    byte[] next() {
        Deadline deadline = engine.deadline();
        try {
            while (!call(operation -> Native.advance(operation, Deadline.TICK_MILLIS))) {
                deadline.check();
            }
            return call(Native::takeValue);
        } finally {
            Native.forwardLog();
        }
    }

    /** Gives an upload its next chunk, or null for the end. */
    void write(byte[] chunk) {
        Deadline deadline = engine.deadline();
        do {
            deadline.check();
        } while (!call(operation -> Native.write(operation, chunk, Deadline.TICK_MILLIS)));
    }
}
