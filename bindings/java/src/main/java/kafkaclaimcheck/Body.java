package kafkaclaimcheck;

import org.apache.kafka.common.header.Headers;

/** A record's value, and whether the record needs the header that marks a reference. */
record Body(byte[] value, boolean isMarked) {
    private static final String MARKER = "claim-check";

    static boolean isMarked(Headers headers) {
        return headers != null && headers.lastHeader(MARKER) != null;
    }

    /** Adds or removes the marker. Headers that need no change are not touched, since they may be read-only. */
    <H extends Headers> H mark(H headers) {
        if (headers != null && isMarked(headers) != isMarked) {
            headers.remove(MARKER);
            if (isMarked) {
                headers.add(MARKER, new byte[] {'1'});
            }
        }
        return headers;
    }
}
