package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaClientSupplier;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.LogAndContinueExceptionHandler;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.GlobalKTable;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("servers")
class SupplierTest {
    private static final String LARGE = "x".repeat(MIB + 1);

    @TempDir
    Path folder;

    @TempDir
    Path state;

    private final String application = unique("app");
    private final CompletableFuture<Throwable> crash = new CompletableFuture<>();

    private Properties properties(Object... more) {
        Properties properties = new Properties();
        properties.putAll(
                folder(folder, "application.id", application, "bootstrap.servers", BROKER, "commit.interval.ms", 100));
        properties.putAll(
                Map.of("default.key.serde", Serdes.StringSerde.class, "default.value.serde", Serdes.StringSerde.class));
        // A static member takes over from its predecessor at once.
        properties.putAll(with(Map.of("state.dir", state + "/" + unique("run"), "group.instance.id", "only"), more));
        return properties;
    }

    private KafkaStreams start(Consumer<StreamsBuilder> topology, Properties properties, KafkaClientSupplier supplier) {
        StreamsBuilder builder = new StreamsBuilder();
        topology.accept(builder);
        KafkaStreams streams = supplier == null
                ? new KafkaStreams(builder.build(), properties)
                : new KafkaStreams(builder.build(), properties, supplier);
        streams.setUncaughtExceptionHandler(error -> {
            crash.complete(error);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
        return streams;
    }

    private void run(Consumer<StreamsBuilder> topology, Properties properties, Callable<?> work) throws Exception {
        KafkaStreams streams = start(topology, properties, new ClaimCheckClientSupplier(properties));
        try {
            work.call();
        } finally {
            streams.close();
        }
    }

    private void put(String topic, String key, String value, long timestamp) throws Exception {
        send(folder(folder), List.of(new ProducerRecord<>(topic, 0, timestamp, key, value.getBytes(UTF_8))));
    }

    private String output(String topic, int index) {
        return new String(read(folder(folder), topic, index + 1).get(index).value(), UTF_8).replace(LARGE, "+");
    }

    @Test
    void anExactlyOnceJobWithEveryKindOfStateSurvivesCleanup() throws Exception {
        String orders = topic();
        String customers = topic();
        String countries = topic(1, Map.of("cleanup.policy", "compact"));
        String out = topic();
        Consumer<StreamsBuilder> topology = builder -> {
            GlobalKTable<String, String> global = builder.globalTable(countries);
            KTable<String, String> left = builder.table(orders, Materialized.as("orders"));
            left.join(
                            builder.<String, String>table(customers, Materialized.as("customers")),
                            order -> "ann",
                            String::concat,
                            Materialized.with(Serdes.String(), Serdes.String()))
                    .suppress(Suppressed.untilTimeLimit(Duration.ofSeconds(5), Suppressed.BufferConfig.unbounded()))
                    .toStream()
                    .join(global, (key, value) -> "de", String::concat)
                    .to(out);
        };
        long now = System.currentTimeMillis();
        put(countries, "de", "de" + LARGE, now);
        put(customers, "ann", "ann" + LARGE, now);
        put(orders, "1", "first" + LARGE, now);
        put(orders, "2", "second" + LARGE, now + 10_000);
        run(topology, properties("processing.guarantee", "exactly_once_v2"), () -> {
            assertEquals("first+ann+de+", output(out, 0));
            return null;
        });

        // The inputs go, so the next run has only the changelogs. The second order is in the suppression buffer.
        for (String input : List.of(orders, customers)) {
            admin().deleteRecords(Map.of(new TopicPartition(input, 0), RecordsToDelete.beforeOffset(-1)))
                    .all()
                    .get();
        }
        claimCheck("gc --all-topics --no-copies --adopt --delete --grace 0s --settle 0s --store " + folder);
        assertEquals(List.of(), files(folder.resolve(orders)));
        put(orders, "3", "third" + LARGE, now + 20_000);
        put(orders, "4", "fourth", now + 30_000);
        run(topology, properties("processing.guarantee", "exactly_once_v2"), () -> {
            assertEquals(List.of("second+ann+de+", "third+ann+de+"), List.of(output(out, 1), output(out, 2)));
            return null;
        });
        assertTrue(files(folder).stream().noneMatch(file -> file.toString().contains("permanent")));
    }

    /** The changelog is as the released Serde wrote it: the reference has neither the header nor a type. */
    @Test
    void aJobThatMovesFromTheSerdeRestoresItsState() throws Exception {
        String in = topic();
        String out = topic();
        String changelog = application + "-all-changelog";
        admin().createTopics(List.of(new NewTopic(changelog, 1, (short) 1)))
                .all()
                .get();
        Path fixtures = ROOT.resolve("tests/fixtures/v1");
        send(
                Map.of(),
                List.of(new ProducerRecord<>(changelog, "key", Files.readAllBytes(fixtures.resolve("blake3.json")))));
        put(in, "key", "more", System.currentTimeMillis());
        Properties properties =
                properties(".store", fixtures.resolve("store").toString(), ".known.as", "s3://bucket/prefix");
        run(
                builder -> builder.<String, String>stream(in)
                        .groupByKey()
                        .reduce(String::concat, Materialized.as("all"))
                        .toStream()
                        .to(out),
                properties,
                () -> {
                    assertEquals("Too large for Kafka.\n".repeat(20) + "more", output(out, 0));
                    return null;
                });
    }

    @Test
    void anErasedValueDoesNotBringBackAnOlderOne() throws Exception {
        String in = topic();
        String out = topic();
        String changelog = application + "-all-changelog";
        admin().createTopics(List.of(new NewTopic(changelog, 1, (short) 1)))
                .all()
                .get();
        for (String value : List.of("older", LARGE)) {
            put(changelog, "key", value, System.currentTimeMillis());
        }
        claimCheck("erase --at 0:1 --delete -t " + changelog + " --store " + folder);
        put(in, "key", "new", System.currentTimeMillis());
        run(
                builder -> builder.<String, String>stream(in)
                        .groupByKey()
                        .reduce(String::concat, Materialized.as("all"))
                        .toStream()
                        .to(out),
                properties(),
                () -> {
                    assertEquals("new", output(out, 0));
                    return null;
                });
    }

    @Test
    void aSerdeThatIsLeftInTheJobLeavesNoStaleHeaderAndHidesNoReferenceFromCleanup() throws Exception {
        String in = topic();
        String out = topic();
        String plain = topic();
        Serde<String> serde = new ClaimCheckSerde<>(Serdes.String());
        serde.configure(folder(folder), false);
        put(in, "key", LARGE, System.currentTimeMillis());
        Consumer<StreamsBuilder> topology = builder -> {
            var stream = builder.<String, String>stream(in);
            stream.to(out, Produced.valueSerde(serde));
            stream.groupByKey().reduce((old, value) -> value, Materialized.with(Serdes.String(), serde));
            stream.mapValues(value -> "" + value.length()).to(plain);
        };
        run(topology, properties(), () -> {
            assertFalse(isMarked(raw(plain, 1).get(0).headers()));
            assertEquals("+", output(out, 0));
            return null;
        });
        assertEquals(
                1,
                files(folder).stream()
                        .filter(file -> file.toString().contains("-changelog/permanent"))
                        .count());
    }

    @Test
    void theJobsHandlerDecidesAboutALostPayload() throws Exception {
        String in = topic();
        String out = topic();
        put(in, "lost", LARGE, System.currentTimeMillis());
        Files.delete(files(folder).get(0));
        put(in, "kept", "kept", System.currentTimeMillis());
        Consumer<StreamsBuilder> topology = builder -> builder.stream(in).to(out);
        run(topology, properties(), () -> cause(MissingPayloadException.class, crash.get()));
        run(
                topology,
                properties("default.deserialization.exception.handler", LogAndContinueExceptionHandler.class),
                () -> {
                    assertEquals("kept", output(out, 0));
                    return null;
                });
    }

    @Test
    @Tag("from-4.2")
    void theSupplierCanBeNamedAndItsDeadLettersAreReferences() throws Exception {
        String in = topic();
        String dead = topic();
        put(in, "lost", LARGE, System.currentTimeMillis());
        Files.delete(files(folder).get(0));
        Properties properties = properties(
                "default.client.supplier", ClaimCheckClientSupplier.class, "errors.dead.letter.queue.topic.name", dead);
        properties.put("deserialization.exception.handler", LogAndContinueExceptionHandler.class);
        KafkaStreams streams = start(builder -> builder.stream(in).foreach((key, value) -> {}), properties, null);
        var letter = raw(dead, 1).get(0);
        streams.close();
        assertArrayEquals(raw(in, 1).get(0).value(), letter.value());
        assertTrue(isMarked(letter.headers()));
    }

    @Test
    @Tag("from-4.2")
    void theProtocolThatBypassesTheSupplierIsRefused() throws Exception {
        String in = topic();
        String out = topic();
        put(in, "key", LARGE, System.currentTimeMillis());
        Consumer<StreamsBuilder> topology = builder -> builder.stream(in).to(out);
        Properties properties =
                properties("group.protocol", "streams", "default.client.supplier", ClaimCheckClientSupplier.class);
        properties.remove("group.instance.id");
        var refusal = assertThrows(KafkaException.class, () -> start(topology, properties, null));
        assertTrue(cause(ConfigException.class, refusal).getMessage().contains("group.protocol"));

        properties.remove("default.client.supplier");
        KafkaStreams streams = start(topology, properties, new ClaimCheckClientSupplier());
        assertTrue(cause(ConfigException.class, crash.get()).getMessage().contains("group.protocol"));
        streams.close();
    }
}
