package kafkaclaimcheck;

import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.kafka.common.KafkaException;

/** Helpers for the objects that a user plugs into a client or a serde. */
final class Plugins {
    private Plugins() {}

    static Object create(Class<?> type) {
        try {
            return type.getDeclaredConstructor().newInstance();
        } catch (ReflectiveOperationException error) {
            throw new KafkaException(
                    "cannot create " + type.getName() + " by a public constructor without arguments", error);
        }
    }

    /** Kafka finds a class-valued setting by the thread's class loader, and each plugin of Connect has its own. */
    static <T> T underLoaderOf(Class<?> type, Supplier<T> work) {
        Thread thread = Thread.currentThread();
        ClassLoader previous = thread.getContextClassLoader();
        if (isVisibleByParents(type, previous)) {
            return work.get();
        }
        thread.setContextClassLoader(type.getClassLoader());
        try {
            return work.get();
        } finally {
            thread.setContextClassLoader(previous);
        }
    }

    /** Calls each plugin. As in Kafka's clients, an exception is only logged. */
    static <T> void notifyAll(List<T> plugins, java.util.function.Consumer<T> call) {
        for (T plugin : plugins) {
            try {
                call.accept(plugin);
            } catch (Exception error) {
                Native.LOG.warn("{} has failed", plugin.getClass().getName(), error);
            }
        }
    }

    /** Passes a value through each plugin. One that throws is logged and passed over. */
    static <T, V> V chain(List<T> plugins, V value, BiFunction<T, V, V> call) {
        for (T plugin : plugins) {
            try {
                value = call.apply(plugin, value);
            } catch (Exception error) {
                Native.LOG.warn("{} has failed", plugin.getClass().getName(), error);
            }
        }
        return value;
    }

    static void closeQuietly(AutoCloseable closeable) {
        try {
            closeable.close();
        } catch (Exception error) {
            Native.LOG.warn("Cannot close {}", closeable.getClass().getName(), error);
        }
    }

    private static boolean isVisibleByParents(Class<?> type, ClassLoader loader) {
        return Stream.iterate(loader, Objects::nonNull, ClassLoader::getParent)
                .anyMatch(it -> it == type.getClassLoader());
    }
}
