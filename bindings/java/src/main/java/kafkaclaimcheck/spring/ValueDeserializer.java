package kafkaclaimcheck.spring;

import kafkaclaimcheck.ClaimCheckDeserializer;
import kafkaclaimcheck.ClaimCheckException;
import kafkaclaimcheck.RecoveringDeserializer;
import org.apache.kafka.common.ClusterResource;
import org.apache.kafka.common.ClusterResourceListener;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.kafka.support.serializer.ErrorHandlingDeserializer;
import org.springframework.kafka.support.serializer.SerializationUtils;

/** The user's value deserializer. The consumer closes it, which is how the factory learns of that. */
class ValueDeserializer<V> implements Deserializer<V>, ClusterResourceListener {
    private final Deserializer<V> delegate;
    private Runnable afterClose = () -> {};

    private ValueDeserializer(Deserializer<V> delegate) {
        this.delegate = delegate;
    }

    static <V> ValueDeserializer<V> around(Deserializer<V> delegate) {
        if (delegate instanceof ClaimCheckDeserializer) {
            throw new ConfigException(
                    "This factory's consumers resolve references themselves. Use the delegate of ClaimCheckDeserializer in its place");
        }
        return delegate instanceof ErrorHandlingDeserializer
                ? new ErrorHandling<>(delegate)
                : new ValueDeserializer<>(delegate);
    }

    void afterClose(Runnable action) {
        afterClose = action;
    }

    @Override
    public V deserialize(String topic, byte[] data) {
        return delegate.deserialize(topic, data);
    }

    @Override
    public V deserialize(String topic, Headers headers, byte[] data) {
        return delegate.deserialize(topic, headers, data);
    }

    @Override
    public void onUpdate(ClusterResource cluster) {
        if (delegate instanceof ClusterResourceListener listener) {
            listener.onUpdate(cluster);
        }
    }

    @Override
    public void close() {
        try {
            delegate.close();
        } finally {
            afterClose.run();
        }
    }

    /** Reports a failure as {@code ErrorHandlingDeserializer} does: by a null value and a header. */
    private static final class ErrorHandling<V> extends ValueDeserializer<V> implements RecoveringDeserializer<V> {
        ErrorHandling(Deserializer<V> delegate) {
            super(delegate);
        }

        @Override
        public V recover(String topic, Headers headers, byte[] reference, ClaimCheckException failure) {
            headers.remove(SerializationUtils.VALUE_DESERIALIZER_EXCEPTION_HEADER);
            SerializationUtils.deserializationException(headers, reference, failure, false);
            return null;
        }
    }
}
