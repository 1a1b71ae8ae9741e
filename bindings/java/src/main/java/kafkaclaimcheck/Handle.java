package kafkaclaimcheck;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** Owns a handle of the native library, and frees it when it is closed or unreachable. */
class Handle implements AutoCloseable {
    private final long handle;
    private final Cleaner.Cleanable cleanable;

    /** Stays reachable for as long as this is. It may be null. */
    private final Handle owner;

    Handle(long handle, Handle owner) {
        this.handle = handle;
        this.owner = owner;
        cleanable = Native.CLEANER.register(this, () -> Native.free(handle));
    }

    /** Keeps the cleaner from freeing the handle during the call. */
    final <T> T call(LongFunction<T> call) {
        try {
            return call.apply(handle);
        } finally {
            Reference.reachabilityFence(this);
        }
    }

    final void run(LongConsumer call) {
        try {
            call.accept(handle);
        } finally {
            Reference.reachabilityFence(this);
        }
    }

    @Override
    public final void close() {
        cleanable.clean();
    }
}
