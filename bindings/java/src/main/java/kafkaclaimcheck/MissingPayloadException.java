package kafkaclaimcheck;

/** The record's object is not in the store. */
public final class MissingPayloadException extends ClaimCheckException {
    private static final long serialVersionUID = 1L;

    MissingPayloadException(String message) {
        super("Missing", message);
    }
}
