package kafkaclaimcheck;

import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Deserializer;

/**
 * A value deserializer that also handles a record which cannot be resolved. It is public only for the package {@code
 * kafkaclaimcheck.spring}, and may change in any release.
 *
 * @param <T> the type of the values
 */
public interface RecoveringDeserializer<T> extends Deserializer<T> {
    /**
     * Returns the value to deliver in place of the payload. It is never called for a failure of the store.
     *
     * @param topic the record's topic
     * @param headers the record's headers, with the one that marks a reference. It may change them
     * @param reference the record's value as Kafka holds it
     * @param failure why the record cannot be resolved
     * @return the value, which may be null
     */
    T recover(String topic, Headers headers, byte[] reference, ClaimCheckException failure);
}
