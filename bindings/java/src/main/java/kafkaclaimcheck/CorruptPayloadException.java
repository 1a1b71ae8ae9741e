package kafkaclaimcheck;

/** The record's object does not have the size or the checksum that its reference states. */
public final class CorruptPayloadException extends ClaimCheckException {
    private static final long serialVersionUID = 1L;

    CorruptPayloadException(String message) {
        super("Corrupt", message);
    }
}
