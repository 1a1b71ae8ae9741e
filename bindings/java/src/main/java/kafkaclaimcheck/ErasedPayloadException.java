package kafkaclaimcheck;

/** The record's payload has been erased on purpose. Skip the record. */
public final class ErasedPayloadException extends ClaimCheckException {
    private static final long serialVersionUID = 1L;

    ErasedPayloadException(String message) {
        super("Erased", message);
    }
}
