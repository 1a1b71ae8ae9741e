package kafkaclaimcheck;

import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Where a serialized value is going, which decides whether cleanup will see a reference to it.
 *
 * <p>Kafka Streams tells a serializer only a topic's name, and the value does not always go to that topic. So this
 * reads the call stack. A
 * caller in Streams that it does not know counts as {@link #HIDDEN}, which may waste storage but never loses data.
 */
enum Destination {
    /** The value of a record. The serializer has been given that record's headers. */
    RECORD,
    /** A state store whose own changelog gets the value as it is. The headers belong to another record. */
    CHANGELOG,
    /** A value that Streams wraps in other bytes, or a state store without a changelog of its own. */
    HIDDEN,
    /** A foreign-key join, which compares the hashes of two serializations. */
    HASH;

    private static final String STREAMS = "org.apache.kafka.streams.";

    /** These classes wrap the value, but Streams unwraps it again before it writes the changelog. */
    private static final Set<String> TRANSPARENT = Set.of(
            "ValueAndTimestampSerializer",
            "ValueTimestampHeadersSerializer",
            "AggregationWithHeadersSerializer",
            "StateSerdes");

    /** Finds the destination from the call stack. {@code applicationId} may be null. */
    static Destination ofCaller(String topic, String applicationId) {
        List<String> callers = StackWalker.getInstance().walk(Destination::callersInKafka);
        String caller = callers.stream()
                .filter(name -> !TRANSPARENT.contains(simple(name)))
                .findFirst()
                .orElse("");
        if (!caller.startsWith(STREAMS) || simple(caller).equals("RecordCollectorImpl")) {
            return RECORD;
        }
        if (simple(caller).matches("(SubscriptionSend|ResponseJoin)ProcessorSupplier")) {
            return HASH;
        }
        boolean isOwnChangelog = topic != null
                && topic.endsWith("-changelog")
                && (applicationId == null || topic.startsWith(applicationId + "-"))
                && callers.stream().noneMatch(name -> simple(name).startsWith("Global"));
        return isOwnChangelog && simple(caller).matches("Metered\\w*Store\\w*") ? CHANGELOG : HIDDEN;
    }

    private static List<String> callersInKafka(Stream<StackWalker.StackFrame> frames) {
        return frames.map(StackWalker.StackFrame::getClassName)
                .filter(name -> name.startsWith("org.apache.kafka.") && !name.startsWith("org.apache.kafka.common."))
                .toList();
    }

    /** Returns a class's name without its package and without any inner class. */
    private static String simple(String name) {
        return name.substring(name.lastIndexOf('.') + 1).split("\\$")[0];
    }
}
