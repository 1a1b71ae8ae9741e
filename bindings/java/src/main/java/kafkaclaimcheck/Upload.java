package kafkaclaimcheck;

import org.apache.kafka.common.Uuid;

/** The upload of one value. Closing it cancels what is left. */
final class Upload extends Handle {
    /** What a value is stored for. The order is the one that lib.rs expects. */
    enum Purpose {
        /** The caller writes its cluster's note. An outage is waited out until the upload is closed. */
        SEND,
        CHECK_IN,
        /** Cleanup never deletes the object. */
        PERMANENT
    }

    /** Null once the native library has its own copy. */
    private byte[] value;

    Upload(Engine engine, String topic, byte[] value, Purpose purpose) {
        super(
                engine.call(
                        store -> Native.newUpload(store, topic == null ? "" : topic, value.length, purpose.ordinal())),
                engine);
        this.value = value;
    }

    /** Stores a value, and returns its reference. */
    static byte[] run(Engine engine, String topic, byte[] value, Purpose purpose, Deadline deadline) {
        try (Upload upload = new Upload(engine, topic, value, purpose)) {
            return upload.finish(deadline);
        }
    }

    /** Returns whether the upload has started, for which the store's budget needs room. */
    boolean start(int millis) {
        if (value != null && call(upload -> Native.startUpload(upload, value, millis))) {
            value = null;
        }
        return value == null;
    }

    /** Returns whether the upload has ended, well or badly. */
    boolean await(int millis) {
        boolean hasEnded = start(millis) && call(upload -> Native.awaitUpload(upload, millis));
        Native.forwardLog();
        return hasEnded;
    }

    byte[] finish(Deadline deadline) {
        while (!await(Deadline.TICK_MILLIS)) {
            deadline.check();
        }
        return reference();
    }

    /** Returns the reference of an upload that has ended, or throws its failure. */
    byte[] reference() {
        return call(Native::referenceOf);
    }

    /** Names what one note for cleanup covers. */
    String dayFolder() {
        return call(Native::dayFolderOf);
    }

    void writeNote(String clusterId, Uuid topicId) {
        run(upload -> Native.writeNote(
                upload, clusterId, topicId.getMostSignificantBits(), topicId.getLeastSignificantBits()));
    }
}
