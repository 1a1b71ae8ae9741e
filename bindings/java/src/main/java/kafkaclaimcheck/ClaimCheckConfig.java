package kafkaclaimcheck;

import static org.apache.kafka.common.config.ConfigDef.Importance.HIGH;
import static org.apache.kafka.common.config.ConfigDef.Importance.LOW;
import static org.apache.kafka.common.config.ConfigDef.Importance.MEDIUM;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.stream.Stream;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigDef.Type;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.config.types.Password;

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
    private static final String MAX_POLL_BYTES = PREFIX + "max.poll.bytes";
    private static final String TIMEOUT = PREFIX + "timeout.ms";

    private static final long LARGEST_ARRAY = Integer.MAX_VALUE - 8;

    private final Map<String, Object> originals;
    private final Map<String, Object> values;
    private final Map<String, Password> options = new TreeMap<>();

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
        // The native store parses these, so a number may be given as one.
        Stream.concat(storeOptions().keySet().stream(), Stream.of(MAX_POLL_BYTES))
                .filter(name -> definition.configKeys().get(name).type == Type.STRING)
                .forEach(name -> typed.computeIfPresent(name, (same, value) -> value.toString()));
        values = definition.parse(typed);
    }

    /** Defines the properties, except {@code claim.check.store.option.*}, each of which is a password. */
    static ConfigDef definition() {
        ConfigDef definition = new ConfigDef()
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
                .define(MAX_POLL_BYTES, Type.STRING, "32MiB", LOW, "The most bytes of payloads that one poll returns.")
                .define(RESOLVE_UNMARKED, Type.BOOLEAN, null, LOW, "Which values without the header to resolve.")
                .define(
                        TIMEOUT,
                        Type.LONG,
                        -1L,
                        ConfigDef.Range.atLeast(-1),
                        MEDIUM,
                        "How long one call may take. -1: no limit.");
        storeOptions().forEach((property, option) -> {
            if (!definition.names().contains(property)) {
                definition.define(property, Type.STRING, null, LOW, "The store's option " + option + ".");
            }
        });
        return definition;
    }

    String storeUrl() {
        if (values.get(STORE) == null) {
            throw new ConfigException("Missing required configuration " + STORE + ", such as s3://bucket/prefix");
        }
        return (String) values.get(STORE);
    }

    /** Passes each option of the native store to {@code set}, except those that only classify records. */
    void forEachOption(BiConsumer<String, String> set) {
        Map<String, String> shared = storeOptions();
        shared.keySet().removeAll(Set.of(THRESHOLD, RESOLVE_UNMARKED));
        shared.forEach((property, option) -> {
            Object value =
                    property.equals(MAX_PAYLOAD_SIZE) ? Math.min(size(property), LARGEST_ARRAY) : values.get(property);
            if (value instanceof List<?> list) {
                list.forEach(item -> set.accept(option, item.toString()));
            } else if (value != null) {
                set.accept(option, value.toString());
            }
        });
        options.forEach((name, secret) -> set.accept(name.substring(OPTION.length()), secret.value()));
    }

    /** Makes an error of the native store name the property that is at fault. */
    static String inProperties(String message) {
        for (Map.Entry<String, String> option : storeOptions().entrySet()) {
            String prefix = "bad store option `" + option.getValue() + "`";
            if (message.startsWith(prefix)) {
                return option.getKey() + message.substring(prefix.length());
            }
        }
        return STORE + ", " + KNOWN_AS + " or " + OPTION + "*: " + message;
    }

    long threshold() {
        return values.get(THRESHOLD) == null ? Native.thresholdWithin(clientLimit()) : size(THRESHOLD);
    }

    Optional<Boolean> resolvesUnmarked() {
        return Optional.ofNullable((Boolean) values.get(RESOLVE_UNMARKED));
    }

    long maxPollBytes() {
        return size(MAX_POLL_BYTES);
    }

    /** Returns whether the properties are known to be those of a consumer that does not commit by itself. */
    boolean commitsManually() {
        return String.valueOf(originals.get("enable.auto.commit")).strip().equalsIgnoreCase("false");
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
        return Plugins.underLoaderOf(delegate, () -> Plugins.create(delegate));
    }

    /** Returns the properties outside {@code claim.check.}, overridden by those under {@code claim.check.delegate.}. */
    Map<String, Object> delegateSettings() {
        Map<String, Object> settings = new HashMap<>(originals);
        settings.keySet().removeIf(name -> name.startsWith(PREFIX));
        originals.forEach((name, value) -> {
            if (name.startsWith(DELEGATE_OPTION)) {
                settings.put(name.substring(DELEGATE_OPTION.length()), value);
            }
        });
        return settings;
    }

    /** Returns the name of each of the native store's own options, by its property. */
    private static Map<String, String> storeOptions() {
        Native.load();
        Map<String, String> options = new TreeMap<>();
        for (String option : Native.optionNames().split(" ")) {
            options.put(option.equals("check_in_threshold") ? THRESHOLD : PREFIX + option.replace('_', '.'), option);
        }
        return options;
    }

    private long clientLimit() {
        return Stream.of("max.request.size", "producer.max.request.size")
                .filter(name -> originals.get(name) != null)
                .mapToLong(name ->
                        (Long) ConfigDef.parseType(name, originals.get(name).toString(), Type.LONG))
                .min()
                .orElse(Long.MAX_VALUE);
    }

    private long size(String property) {
        try {
            return Native.parseSize((String) values.get(property));
        } catch (ClaimCheckException error) {
            throw new ConfigException(property, values.get(property), error.getMessage());
        }
    }
}
