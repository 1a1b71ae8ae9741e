package kafkaclaimcheck;

import org.apache.kafka.common.errors.SerializationException;

/** Thrown when a payload cannot be stored or resolved. The message names the cause, and contains no secret. */
public class ClaimCheckException extends SerializationException {
    private static final long serialVersionUID = 1L;

    /** The name of the Rust crate's error kind. */
    private final String kind;

    ClaimCheckException(String kind, String message) {
        super(message);
        this.kind = kind;
    }

    /**
     * Returns the kind of failure.
     *
     * @return the name of the Rust crate's error kind, such as {@code Unavailable}, {@code Denied} or {@code TooLarge}
     */
    public String kind() {
        return kind;
    }
}
