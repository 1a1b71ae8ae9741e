package kafkaclaimcheck;

/**
 * A serializer, deserializer or converter cannot go on, and the record is not at fault.
 *
 * <p>It is an {@code Error} because frameworks can be told to skip a record on any {@code Exception}.
 */
public final class ClaimCheckError extends Error {
    private static final long serialVersionUID = 1L;

    ClaimCheckError(RuntimeException cause) {
        super(cause.getMessage(), cause);
    }
}
