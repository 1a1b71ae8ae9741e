package kafkaclaimcheck;

/** The store, and not the record, is at fault for a download. The native library goes on trying it. */
final class StoreException extends ClaimCheckException {
    private static final long serialVersionUID = 1L;

    StoreException(String kind, String message) {
        super(kind, message);
    }
}
