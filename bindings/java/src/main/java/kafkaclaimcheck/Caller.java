package kafkaclaimcheck;

import java.lang.StackWalker.Option;
import java.lang.StackWalker.StackFrame;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Who has called a serializer or deserializer, according to the call stack.
 *
 * <p>Its arguments do not say where a value goes, whose headers it was given, or who will catch its exception.
 */
final class Caller {
    /** Where a serialized value is going, which decides whether cleanup will see a reference to it. */
    enum Destination {
        /** The value of a record. The serializer has been given that record's headers. */
        RECORD,
        /** A state store whose own changelog gets the value as it is. The headers belong to another record. */
        CHANGELOG,
        /** A value that is wrapped in other bytes, or a state store without a changelog of its own. */
        HIDDEN,
        /** A foreign-key join, which compares the hashes of two serializations. */
        HASH
    }

    private static final String STREAMS = "org.apache.kafka.streams.";

    /** These pass the value on as it is, or Streams unwraps it again before it writes the changelog. */
    private static final Set<String> TRANSPARENT = Set.of(
            "ValueAndTimestampSerializer",
            "ValueTimestampHeadersSerializer",
            "AggregationWithHeadersSerializer",
            "StateSerdes",
            "DelegatingSerializer",
            "DelegatingByTypeSerializer",
            "DelegatingByTopicSerializer");

    /** A serializer can be a lambda, whose frame is hidden. */
    private static final StackWalker WALKER =
            StackWalker.getInstance(Set.of(Option.RETAIN_CLASS_REFERENCE, Option.SHOW_HIDDEN_FRAMES));

    /** The Streams applications that run on the client supplier. */
    private static final Set<String> SUPPLIED = ConcurrentHashMap.newKeySet();

    private final List<StackFrame> frames = WALKER.walk(Stream::toList);

    /** The supplier's producer stores a changelog's reference as a payload, where cleanup cannot see it. */
    static void hideChangelogsOf(String applicationId) {
        SUPPLIED.add(applicationId);
    }

    /** A caller that this does not know counts as hiding the value, which may waste storage but never loses data. */
    Destination destination(String topic, String applicationId) {
        String caller = inStreams();
        if (caller.matches("\\w*(SubscriptionSend|ResponseJoin|ResolverJoin)ProcessorSupplier")) {
            return Destination.HASH;
        }
        if (others(Serializer.class).anyMatch(name -> !TRANSPARENT.contains(simple(name)))) {
            return Destination.HIDDEN;
        }
        if (caller.isEmpty() || caller.equals("RecordCollectorImpl")) {
            return Destination.RECORD;
        }
        boolean isOwnChangelog = topic != null
                && topic.endsWith("-changelog")
                && (applicationId == null || topic.startsWith(applicationId + "-"))
                && SUPPLIED.stream().noneMatch(supplied -> topic.startsWith(supplied + "-"))
                && names().noneMatch(
                                name -> name.startsWith(STREAMS) && simple(name).startsWith("Global"));
        return isOwnChangelog && caller.matches("Metered\\w*Store\\w*") ? Destination.CHANGELOG : Destination.HIDDEN;
    }

    /** Returns false if Streams is reading a stored value, for which it passes the headers of the current record. */
    boolean passesOwnHeaders() {
        return inStreams().isEmpty() || inStreams().equals("SourceNode");
    }

    /** Returns whether Streams is restoring a global store. */
    boolean isRestore() {
        return names().anyMatch(name -> name.startsWith(STREAMS) && simple(name).equals("GlobalStateManagerImpl"));
    }

    /** Returns whether it is Streams or Connect, which can be told to skip a record on any exception. */
    boolean isTask() {
        return names().anyMatch(name -> name.startsWith(STREAMS) || name.equals("kafkaclaimcheck.ClaimCheckConverter"));
    }

    /** Returns whether a deserializer, such as Spring's {@code ErrorHandlingDeserializer}, may catch an exception. */
    boolean mayCatch() {
        return isTask() || others(Deserializer.class).findAny().isPresent();
    }

    /** Returns whether a consumer is collecting records, which it drops if an {@code Error} ends its poll. */
    boolean isPoll() {
        return names().anyMatch(name -> name.startsWith("org.apache.kafka.clients.consumer."));
    }

    /** Returns the simple name of the nearest class in Kafka if that is in Streams, and otherwise an empty string. */
    private String inStreams() {
        return names().filter(
                        name -> name.startsWith("org.apache.kafka.") && !name.startsWith("org.apache.kafka.common."))
                .filter(name -> !TRANSPARENT.contains(simple(name)))
                .findFirst()
                .filter(name -> name.startsWith(STREAMS))
                .map(Caller::simple)
                .orElse("");
    }

    private Stream<String> names() {
        return frames.stream().map(StackFrame::getClassName);
    }

    /** Returns the names of the serializers or deserializers that wrap ours. */
    private Stream<String> others(Class<?> kind) {
        return frames.stream()
                .map(StackFrame::getDeclaringClass)
                .filter(type -> kind.isAssignableFrom(type) && type != kind)
                .filter(type -> type != ClaimCheckSerializer.class && type != ClaimCheckDeserializer.class)
                .map(Class::getName);
    }

    /** Returns a class's name without its package and without any inner class. */
    private static String simple(String name) {
        return name.substring(name.lastIndexOf('.') + 1).split("\\$")[0];
    }
}
