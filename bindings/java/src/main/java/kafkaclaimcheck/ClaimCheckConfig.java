package kafkaclaimcheck;

import static org.apache.kafka.common.config.ConfigDef.Importance.HIGH;
import static org.apache.kafka.common.config.ConfigDef.Importance.LOW;
import static org.apache.kafka.common.config.ConfigDef.Importance.MEDIUM;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiConsumer;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigDef.Type;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.common.utils.Utils;

/** The properties that start with {@code claim.check.}. An unknown name with that prefix is an error. */
final class ClaimCheckConfig {
    private static final String PREFIX = "claim.check.";
    private static final String STORE = PREFIX + "store";
    private static final String OPTION = STORE + ".option.";
    private static final String DELEGATE = PREFIX + "delegate";
    private static final String DELEGATE_OPTION = DELEGATE + ".";
    private static final String THRESHOLD = PREFIX + "threshold";
    private static final String COMPRESS = PREFIX + "compress";
    private static final String ENCRYPT = PREFIX + "encrypt";
    private static final String ALSO_READ = PREFIX + "also.read";
    private static final String KNOWN_AS = PREFIX + "known.as";
    private static final String MAX_PAYLOAD_SIZE = PREFIX + "max.payload.size";
    private static final String RESOLVE_UNMARKED = PREFIX + "resolve.unmarked";
    private static final String TIMEOUT = PREFIX + "timeout.ms";

    /** The default of max.request.size, which is just under the default of max.message.bytes. */
    private static final long KAFKA_LIMIT = 1 << 20;

    private static final long LARGEST_ARRAY = Integer.MAX_VALUE - 8;

    private final Map<String, Object> originals;
    private final Map<String, Object> values;
    private final Map<String, Password> options = new HashMap<>();

    ClaimCheckConfig(Map<String, ?> properties) {
        originals = new HashMap<>(properties);
        ConfigDef definition = definition();
        originals.forEach((name, value) -> {
            if (name.startsWith(OPTION)) {
                options.put(name, value instanceof Password secret ? secret : new Password(String.valueOf(value)));
            } else if (name.startsWith(PREFIX)
                    && !name.startsWith(DELEGATE_OPTION)
                    && !definition.names().contains(name)) {
                throw new ConfigException("Unknown property " + name + ". These are known: " + definition.names());
            }
        });
        Map<String, Object> typed = new HashMap<>(originals);
        List.of(THRESHOLD, MAX_PAYLOAD_SIZE)
                .forEach(size -> typed.computeIfPresent(size, (name, bytes) -> bytes.toString()));
        values = definition.parse(typed);
    }

    /** Defines the properties, except {@code claim.check.store.option.*}, each of which is a password. */
    static ConfigDef definition() {
        return new ConfigDef()
                .define(
                        STORE,
                        Type.STRING,
                        null,
                        HIGH,
                        "The store's URL, such as s3://bucket/prefix. Required for values.")
                .define(DELEGATE, Type.CLASS, null, HIGH, "The serializer, deserializer, serde or converter to wrap.")
                .define(THRESHOLD, Type.STRING, null, MEDIUM, "The most bytes of value and headers that stay inline.")
                .define(COMPRESS, Type.BOOLEAN, false, LOW, "Compress new objects with zstd.")
                .define(ENCRYPT, Type.BOOLEAN, false, LOW, "Encrypt each new object to a key in its reference.")
                .define(ALSO_READ, Type.LIST, List.of(), LOW, "Other stores that references may point to.")
                .define(KNOWN_AS, Type.STRING, null, LOW, "The store's URL in references, if it differs.")
                .define(MAX_PAYLOAD_SIZE, Type.STRING, "256MiB", LOW, "The largest payload to read into memory.")
                .define(RESOLVE_UNMARKED, Type.BOOLEAN, null, LOW, "Also resolve references that lack their header.")
                .define(
                        TIMEOUT,
                        Type.LONG,
                        -1L,
                        ConfigDef.Range.atLeast(-1),
                        MEDIUM,
                        "How long one call may take. -1: no limit.");
    }

    /** Passes each setting of the native store to {@code set}, starting with the URL. */
    void forEachSetting(boolean resolvesUnmarkedByDefault, BiConsumer<String, String> set) {
        if (values.get(STORE) == null) {
            throw new ConfigException("Missing required configuration " + STORE + ", such as s3://bucket/prefix");
        }
        for (String name : List.of(STORE, KNOWN_AS, COMPRESS, ENCRYPT)) {
            if (values.get(name) != null) {
                set.accept(name, values.get(name).toString());
            }
        }
        ((List<?>) values.get(ALSO_READ)).forEach(url -> set.accept(ALSO_READ, url.toString()));
        options.forEach((name, secret) -> set.accept(name, secret.value()));
        set.accept(THRESHOLD, String.valueOf(threshold()));
        set.accept(MAX_PAYLOAD_SIZE, String.valueOf(Math.min(size(MAX_PAYLOAD_SIZE), LARGEST_ARRAY)));
        set.accept(RESOLVE_UNMARKED, String.valueOf(resolvesUnmarked(resolvesUnmarkedByDefault)));
    }

    boolean resolvesUnmarked(boolean byDefault) {
        return (Boolean) Objects.requireNonNullElse(values.get(RESOLVE_UNMARKED), byDefault);
    }

    /** The default leaves 1/32 of Kafka's limit, and at least 256 bytes, for the key and the record's overhead. */
    long threshold() {
        if (values.get(THRESHOLD) != null) {
            return size(THRESHOLD);
        }
        long limit = KAFKA_LIMIT;
        for (String name : List.of("max.request.size", "producer.max.request.size")) {
            if (originals.get(name) != null) {
                limit = Math.min(limit, (Long)
                        ConfigDef.parseType(name, originals.get(name).toString(), Type.LONG));
            }
        }
        return Math.max(0, limit - Math.max(limit / 32, 256));
    }

    long timeoutMillis() {
        return (Long) values.get(TIMEOUT);
    }

    /** Returns the {@code application.id} of Kafka Streams, or null if it is not set. */
    String applicationId() {
        return Objects.toString(originals.get("application.id"), null);
    }

    /** Creates the configured delegate, which must be of one of these types. Returns null if none is configured. */
    Object newDelegate(Class<?>... kinds) {
        Class<?> delegate = (Class<?>) values.get(DELEGATE);
        if (delegate == null) {
            return null;
        }
        if (delegate.getName().startsWith("kafkaclaimcheck.ClaimCheck")
                || List.of(kinds).stream().noneMatch(kind -> kind.isAssignableFrom(delegate))) {
            String names = String.join(
                    " or ", List.of(kinds).stream().map(Class::getSimpleName).toList());
            throw new ConfigException(
                    DELEGATE, delegate.getName(), "it must be a " + names + " that adds no claim checks");
        }
        return Utils.newInstance(delegate);
    }

    /** Returns the properties outside {@code claim.check.}, overridden by those under {@code claim.check.delegate.}. */
    Map<String, Object> delegateSettings() {
        Map<String, Object> settings = new HashMap<>(originals);
        settings.keySet().removeIf(name -> name.startsWith(PREFIX));
        settings.putAll(Utils.entriesWithPrefix(originals, DELEGATE_OPTION));
        return settings;
    }

    private long size(String name) {
        try {
            return Native.parseSize((String) values.get(name));
        } catch (ClaimCheckException error) {
            throw new ConfigException(name, values.get(name), "it is not a size, such as 1000000, 900KB or 1 MiB");
        }
    }
}
