package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.TestInputTopic;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.errors.LogAndContinueExceptionHandler;
import org.apache.kafka.streams.errors.StreamsException;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.test.TestRecord;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class StreamsTest {
    private static final String LARGE = "x".repeat(2_000);

    @TempDir
    Path folder;

    @TempDir
    Path state;

    private Properties properties(Map<String, Object> store, Object... more) {
        Properties properties = new Properties();
        properties.putAll(with(
                with(
                        store,
                        "application.id",
                        "app",
                        "bootstrap.servers",
                        BROKER,
                        "state.dir",
                        state.toString(),
                        "default.key.serde",
                        Serdes.StringSerde.class,
                        "default.value.serde",
                        ClaimCheckSerde.class,
                        ".delegate",
                        Serdes.StringSerde.class,
                        ".threshold",
                        1_000),
                more));
        return properties;
    }

    @SuppressWarnings("deprecation")
    private TopologyTestDriver driver(Consumer<StreamsBuilder> topology, Properties properties) {
        StreamsBuilder builder = new StreamsBuilder();
        topology.accept(builder);
        return new TopologyTestDriver(builder.build(properties), properties);
    }

    private static TestInputTopic<String, String> input(TopologyTestDriver driver, String topic) {
        return driver.createInputTopic(topic, new StringSerializer(), new StringSerializer());
    }

    private static List<TestRecord<String, String>> output(TopologyTestDriver driver, String topic) {
        return driver.createOutputTopic(topic, new StringDeserializer(), new StringDeserializer())
                .readRecordsToList();
    }

    /** The topics whose folders have objects that cleanup may take, or that it never takes. */
    private List<String> folders(boolean permanent) throws Exception {
        return files(folder).stream()
                .map(folder::relativize)
                .filter(file -> file.getName(1).toString().equals("permanent") == permanent)
                .map(file -> file.getName(0).toString())
                .distinct()
                .sorted()
                .toList();
    }

    private void pipeLarge(Consumer<StreamsBuilder> topology, Object... settings) {
        try (var driver = driver(topology, properties(folder(folder), settings))) {
            input(driver, "in").pipeInput("key", LARGE, Instant.EPOCH);
        }
    }

    private String reference(Map<String, Object> store) {
        try (var serde = SerdeTest.<byte[]>serde(with(store, ".threshold", 1))) {
            return new String(serde.serializer().serialize("in", LARGE.getBytes(UTF_8)), UTF_8);
        }
    }

    @Test
    void recordsAndOrdinaryChangelogsAreCollectedAndTheMarkerStaysWithItsReference() throws Exception {
        Consumer<StreamsBuilder> topology = builder -> {
            var table =
                    builder.<String, String>stream("in").groupByKey().reduce(String::concat, Materialized.as("all"));
            table.toStream()
                    .mapValues(value -> "" + value.length())
                    .to("lengths", Produced.valueSerde(Serdes.String()));
            table.toStream().to("out");
        };
        try (var driver = driver(topology, properties(folder(folder)))) {
            TestRecord<String, String> record = new TestRecord<>("key", reference(folder(folder)));
            record.headers().add("claim-check", new byte[] {'1'});
            input(driver, "in").pipeInput(record);
            assertEquals(LARGE, driver.getKeyValueStore("all").get("key"));
            var length = output(driver, "lengths").get(0);
            assertEquals(List.of("2000", false), List.of(length.value(), isMarked(length.headers())));
            assertTrue(isMarked(output(driver, "out").get(0).headers()));
        }
        assertEquals(
                List.of(List.of("app-all-changelog", "in", "out"), List.of()), List.of(folders(false), folders(true)));
    }

    @Test
    void aGlobalTableKeepsItsObjects() throws Exception {
        pipeLarge(builder -> builder.globalTable("in", Materialized.as("global")));
        assertEquals(List.of(0, 1), List.of(folders(false).size(), folders(true).size()));
    }

    @Test
    void anOptimisedSourceTableKeepsItsObjects() throws Exception {
        pipeLarge(builder -> builder.table("in", Materialized.as("source")), "topology.optimization", "all");
        assertEquals(List.of(List.of(), List.of("in")), List.of(folders(false), folders(true)));
    }

    @Test
    void suppressKeepsItsObjects() throws Exception {
        var held = Suppressed.untilTimeLimit(Duration.ofDays(1), Suppressed.BufferConfig.unbounded())
                .withName("held");
        pipeLarge(builder -> builder.table("in").suppress(held).toStream().to("out"));
        assertEquals(List.of("app-held-store-changelog"), folders(true));
        assertFalse(folders(false).contains("app-held-store-changelog"));
    }

    @Test
    void anOuterJoinKeepsItsObjects() throws Exception {
        var windows = JoinWindows.ofTimeDifferenceWithNoGrace(Duration.ofDays(1));
        pipeLarge(builder -> builder.stream("in")
                .outerJoin(builder.stream("other"), (left, right) -> left, windows)
                .to("out"));
        assertTrue(
                folders(true).size() == 1 && folders(true).get(0).contains("OUTERSHARED"),
                folders(true).toString());
        assertTrue(
                folders(false).size() == 1 && folders(false).get(0).contains("OUTERTHIS"),
                folders(false).toString());
    }

    @Test
    void aRegroupedTableKeepsItsObjects() throws Exception {
        pipeLarge(builder -> builder.table("in")
                .groupBy(org.apache.kafka.streams.KeyValue::pair)
                .count());
        assertTrue(
                folders(true).size() == 1 && folders(true).get(0).endsWith("-repartition"),
                folders(true).toString());
    }

    @Test
    void aForeignKeyJoinFailsLoudlyOnALargeLeftValueAndTakesALargeRightOne() {
        Consumer<StreamsBuilder> topology = builder -> builder.<String, String>table("in")
                .join(builder.<String, String>table("right"), value -> "right", (left, right) -> "" + right.length())
                .toStream()
                .to("out");
        try (var driver = driver(topology, properties(folder(folder)))) {
            input(driver, "right").pipeInput("right", LARGE);
            input(driver, "in").pipeInput("key", "small");
            assertEquals("2000", output(driver, "out").get(0).value());
            Throwable error = assertThrows(
                    StreamsException.class, () -> input(driver, "in").pipeInput("key", LARGE));
            while (!(error instanceof ClaimCheckException)) {
                error = error.getCause();
            }
            assertTrue(error.getMessage().contains("foreign-key join"));
        }
    }

    @Test
    void logAndContinueLosesNoRecordToAStoreThatDeniesAccess() throws Exception {
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            var properties = properties(
                    store, "default.deserialization.exception.handler", LogAndContinueExceptionHandler.class);
            try (var driver = driver(
                    builder -> builder.<String, String>stream("in")
                            .mapValues(value -> "" + value.length())
                            .to("out"),
                    properties)) {
                String reference = reference(store);
                outage.status = 403;
                var ending = new java.util.concurrent.FutureTask<>(() -> {
                    outage.endAfterRetries();
                    return true;
                });
                new Thread(ending).start();
                input(driver, "in").pipeInput("key", reference);
                assertEquals("2000", output(driver, "out").get(0).value());
                assertTrue(ending.get());
            }
        }
    }

    @Test
    void theHandlerSkipsErasedRecordsAlone() throws Exception {
        var properties =
                properties(folder(folder), "default.deserialization.exception.handler", SkipErasedHandler.class);
        try (var driver = driver(builder -> builder.stream("in").to("out"), properties)) {
            String reference = reference(folder(folder));
            Path object = files(folder).get(0);
            Path marker = Files.move(object, Path.of(object + ".erased"));
            input(driver, "in").pipeInput("key", reference);
            assertEquals(List.of(), output(driver, "out"));
            Files.delete(marker);
            String lost = reference(folder(folder));
            Files.delete(files(folder).get(0));
            assertThrows(StreamsException.class, () -> input(driver, "in").pipeInput("key", lost));
        }
    }

    @Test
    void aWrongKeyFailsTheJobAndSkipsNothing() throws Exception {
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            var properties = properties(
                    store, "default.deserialization.exception.handler", LogAndContinueExceptionHandler.class);
            try (var driver = driver(builder -> builder.stream("in").to("out"), properties)) {
                String reference = reference(store);
                outage.status = 403;
                assertThrows(Error.class, () -> input(driver, "in").pipeInput("key", reference));
            }
        }
    }

    @Test
    void aStoredValueIsNotJudgedByTheCurrentRecordsHeaders() {
        Consumer<StreamsBuilder> topology = builder -> {
            var stream = builder.<String, String>stream("in");
            stream.to("archive");
            stream.join(builder.<String, String>table("table"), (large, small) -> small)
                    .to("out");
        };
        try (var driver = driver(topology, properties(folder(folder)))) {
            input(driver, "table").pipeInput("key", "small");
            input(driver, "in").pipeInput("key", LARGE);
            assertEquals("small", output(driver, "out").get(0).value());
        }
    }

    @Test
    @Tag("from-4.2")
    void aDeadLetterThatHasLostItsMarkerStillResolves() {
        var properties = properties(
                folder(folder),
                "errors.dead.letter.queue.topic.name",
                "dead",
                "default.deserialization.exception.handler",
                LogAndContinueExceptionHandler.class);
        try (var numbers = new ClaimCheckSerde<>(Serdes.Long());
                var bytes = SerdeTest.<byte[]>serde(folder(folder))) {
            numbers.configure(folder(folder), false);
            try (var driver = driver(
                    builder -> builder.stream("in", Consumed.with(Serdes.String(), numbers))
                            .foreach((key, value) -> {}),
                    properties)) {
                input(driver, "in").pipeInput("key", reference(folder(folder)));
                var dead = output(driver, "dead").get(0);
                assertEquals(
                        LARGE,
                        new String(
                                bytes.deserializer()
                                        .deserialize(
                                                "dead",
                                                dead.headers(),
                                                dead.value().getBytes(UTF_8)),
                                UTF_8));
            }
        }
    }

    @Test
    @Tag("servers")
    void anExactlyOnceJobRestoresItsStateAfterCleanup() throws Exception {
        String in = topic();
        String out = topic();
        Map<String, Object> store = s3(S3);
        var properties = properties(
                store,
                "application.id",
                unique("app"),
                "processing.guarantee",
                "exactly_once_v2",
                "consumer.session.timeout.ms",
                6_000,
                "state.dir",
                state + "/first");
        String place = " --store " + store.get("claim.check.store");
        for (int round = 1; round <= 2; round++) {
            StreamsBuilder builder = new StreamsBuilder();
            builder.<String, String>stream(in)
                    .groupBy((key, value) -> "all")
                    .reduce(String::concat)
                    .toStream()
                    .to(out);
            send(with(store, ".threshold", 1_000), List.of(new ProducerRecord<>(in, "key", LARGE.getBytes(UTF_8))));
            try (KafkaStreams streams = new KafkaStreams(builder.build(), properties)) {
                streams.start();
                assertEquals(
                        LARGE.repeat(round),
                        new String(read(store, out, round).get(round - 1).value(), UTF_8));
            }
            if (round == 1) {
                try (var orphans = SerdeTest.<byte[]>serde(store)) {
                    orphans.serializer().serialize(out, payload(MIB));
                }
                String report = new String(
                        claimCheck(
                                "gc --all-topics --delete --no-copies --adopt --grace 0s --settle 0s --json" + place),
                        UTF_8);
                assertTrue(report.contains("-changelog") && report.contains("-repartition"), report);
                properties.put("state.dir", state + "/second");
            }
        }
    }
}
