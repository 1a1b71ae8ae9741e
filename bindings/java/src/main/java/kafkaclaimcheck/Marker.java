package kafkaclaimcheck;

import java.util.Arrays;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Headers;

/** The header that marks a record's value as a reference. */
final class Marker {
    private static final String NAME = "claim-check";

    private Marker() {}

    /** The headers may be null, here and in {@link #set}. */
    static boolean isOn(Headers headers) {
        return headers != null && headers.lastHeader(NAME) != null;
    }

    /** Adds or removes the marker. Headers that need no change are not touched, since they may be read-only. */
    static Headers set(Headers headers, boolean isMarked) {
        if (headers != null && isOn(headers) != isMarked) {
            headers.remove(NAME);
            if (isMarked) {
                headers.add(NAME, new byte[] {'1'});
            }
        }
        return headers;
    }

    /** Does the same to a copy. Only a record's constructor makes one through Kafka's public API. */
    static Headers copy(Headers headers, boolean isMarked) {
        return set(
                new ProducerRecord<>("", null, null, null, null, Arrays.asList(headers.toArray())).headers(), isMarked);
    }
}
