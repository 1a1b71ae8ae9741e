package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.lang.management.ManagementFactory;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import javax.management.ObjectName;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.common.errors.InterruptException;
import org.apache.kafka.common.errors.SerializationException;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SerdeTest {
    @TempDir
    Path folder;

    static <T> Serde<T> serde(Map<String, ?> properties) {
        Serde<T> serde = new ClaimCheckSerde<>();
        serde.configure(properties, false);
        return serde;
    }

    @Test
    void aLargeValueIsOffloadedAndItsMarkerIsRemovedAgain() {
        try (Serde<byte[]> serde = serde(folder(folder))) {
            for (int size : new int[] {0, 1_000_000, MIB}) {
                Headers headers =
                        new RecordHeaders().add("claim-check", new byte[0]).add("trace", null);
                byte[] carried = serde.serializer().serialize("t", headers, payload(size));
                assertEquals(size == MIB, carried.length < size);
                assertEquals(size == MIB, isMarked(headers));
                assertArrayEquals(payload(size), serde.deserializer().deserialize("t", headers, carried));
                assertEquals(new RecordHeaders().add("trace", null), headers);
            }
        }
    }

    @Test
    void aSerdeThatOneClientHasClosedStillServesAnother() {
        try (Serde<byte[]> serde = serde(folder(folder))) {
            for (int size : new int[] {10, MIB}) {
                serde.serializer().close();
                byte[] carried = serde.serializer().serialize("t", new RecordHeaders(), payload(size));
                serde.deserializer().close();
                assertArrayEquals(payload(size), serde.deserializer().deserialize("t", carried));
            }
        }
    }

    @Test
    void headersAndTheProducersLimitCountTowardsTheThreshold() {
        try (Serde<byte[]> serde = serde(folder(folder, "max.request.size", 100_000))) {
            assertEquals(90_000, serde.serializer().serialize("t", new RecordHeaders(), payload(90_000)).length);
            assertTrue(serde.serializer()
                            .serialize("t", new RecordHeaders().add("h", payload(9_000)), payload(90_000))
                            .length
                    < 999);
        }
    }

    @Test
    void keysAndTombstonesAreLeftAlone() throws Exception {
        try (Serde<byte[]> keys = new ClaimCheckSerde<>();
                Serde<byte[]> values = serde(folder(folder))) {
            keys.configure(Map.of(), true);
            Headers marked = new RecordHeaders().add("claim-check", new byte[] {'1'});
            assertArrayEquals(
                    payload(MIB),
                    keys.deserializer()
                            .deserialize("t", marked, keys.serializer().serialize("t", marked, payload(MIB))));
            assertTrue(isMarked(marked), "it is the value's");
            assertNull(values.deserializer()
                    .deserialize("t", marked, values.serializer().serialize("t", marked, null)));
            assertEquals(List.of(), files(folder));
        }
    }

    @Test
    void theDelegateGetsItsOwnSettings() {
        Map<String, Object> properties = folder(
                folder,
                ".delegate",
                Serdes.StringSerde.class.getName(),
                ".threshold",
                " 1 kB\r",
                ".encrypt",
                "TRUE",
                "deserializer.encoding",
                "UTF-16BE",
                ".delegate.serializer.encoding",
                "UTF-16BE");
        try (Serde<String> serde = serde(properties)) {
            assertArrayEquals(new byte[] {0, 'a'}, serde.serializer().serialize("t", "a"));
            byte[] unmarked = serde.serializer().serialize("t", "a".repeat(501));
            assertTrue(new String(unmarked, UTF_8).contains("\"age\""));
            assertEquals("a".repeat(501), serde.deserializer().deserialize("t", unmarked));
        }
    }

    @Test
    void aValueThatOnlyLooksLikeAReferenceComesBackAsItWas() {
        try (Serde<byte[]> serde = serde(folder(folder))) {
            byte[] lookalike = serde.serializer().serialize("t", payload(MIB));
            assertArrayEquals(
                    lookalike,
                    serde.deserializer().deserialize("t", serde.serializer().serialize("t", lookalike)));
        }
    }

    @Test
    void aMistakeFailsAtTheStartNamesItsPropertyAndShowsNoSecret() {
        Map<String, String> mistakes = Map.of(
                "claim.check.treshold", "1",
                "claim.check.threshold", "large",
                "claim.check.compress", "yes",
                "claim.check.checksum", "md5",
                "claim.check.retry.for", "30",
                "claim.check.store", "s3://key:secret@bucket",
                "claim.check.also.read", "s3//bucket",
                "claim.check.delegate", "java.lang.String",
                "claim.check.timeout.ms", "-2");
        mistakes.forEach((name, value) -> {
            String message = assertThrows(ConfigException.class, () -> serde(folder(folder, name, value)))
                    .getMessage();
            assertTrue(message.contains(name) && !message.contains("secret"), message);
        });
        String message = assertThrows(
                        ConfigException.class, () -> serde(with(s3(S3), ".store.option.acess_key", "secret")))
                .getMessage();
        assertTrue(message.contains("acess_key") && !message.contains("secret"), message);
        assertTrue(assertThrows(ConfigException.class, () -> serde(Map.of()))
                .getMessage()
                .contains("claim.check.store"));
        assertThrows(
                ConfigException.class,
                () -> new ClaimCheckSerde<>(Serdes.String()).serializer().serialize("t", "a"));
    }

    @Test
    void missingCorruptAndErasedPayloadsEachHaveTheirException() throws Exception {
        try (Serde<byte[]> serde = serde(folder(folder))) {
            Headers headers = new RecordHeaders();
            byte[] reference = serde.serializer().serialize("t", headers, payload(MIB));
            Path object = files(folder).get(0);
            Files.write(object, new byte[MIB]);
            assertThrows(
                    CorruptPayloadException.class, () -> serde.deserializer().deserialize("t", headers, reference));
            Files.delete(object);
            assertThrows(
                    MissingPayloadException.class, () -> serde.deserializer().deserialize("t", headers, reference));
            Files.createFile(Path.of(object + ".erased"));
            assertThrows(
                    ErasedPayloadException.class, () -> serde.deserializer().deserialize("t", headers, reference));
            assertTrue(isMarked(headers), "a dead letter must stay a reference");
        }
    }

    @Test
    void anOutageIsWaitedOutUntilAnInterruptOrTheTimeout() throws Exception {
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            try (Serde<byte[]> serde = serde(store);
                    Serde<byte[]> impatient = serde(with(store, ".timeout.ms", 300))) {
                for (int status : new int[] {403, 503}) {
                    byte[] reference = serde.serializer().serialize("t", payload(MIB));
                    outage.status = status;
                    assertThrows(
                            ClaimCheckException.class,
                            () -> impatient.deserializer().deserialize("t", reference));

                    FutureTask<?> interrupted = new FutureTask<>(() -> assertThrows(
                            InterruptException.class, () -> serde.deserializer().deserialize("t", reference)));
                    Thread thread = new Thread(interrupted);
                    int refused = outage.refused.get();
                    thread.start();
                    until(() -> outage.refused.get() > refused);
                    thread.interrupt();
                    interrupted.get();

                    FutureTask<byte[]> patient =
                            new FutureTask<>(() -> serde.deserializer().deserialize("t", reference));
                    new Thread(patient).start();
                    outage.endAfterRetries();
                    assertArrayEquals(payload(MIB), patient.get());
                }
            }
        }
    }

    @Test
    void aFaultOfOneObjectIsItsRecordsAndAFaultOfAllIsNot() throws Exception {
        try (Outage outage = new Outage();
                Serde<byte[]> serde = serde(with(outage.store(), ".timeout.ms", 20_000))) {
            for (var refusal : Map.of(400, "XMinioInvalidObjectName", 403, "InvalidObjectState")
                    .entrySet()) {
                byte[] reference = serde.serializer().serialize("t", payload(MIB));
                outage.refuse(reference, refusal.getKey(), refusal.getValue());
                FutureTask<byte[]> reading =
                        new FutureTask<>(() -> serde.deserializer().deserialize("t", reference));
                new Thread(reading).start();
                cause(
                        ClaimCheckException.class,
                        assertThrows(ExecutionException.class, () -> reading.get(9, TimeUnit.SECONDS)));
            }
            byte[] reference = serde.serializer().serialize("t", payload(MIB));
            outage.status = 400;
            assertThrows(Error.class, () -> serde.deserializer().deserialize("t", reference));
        }
    }

    @Test
    void aPayloadThatTheDelegateRejectsKeepsItsMarker() {
        try (Serde<byte[]> bytes = serde(folder(folder));
                Serde<Long> numbers = serde(folder(folder, ".delegate", Serdes.LongSerde.class))) {
            Headers headers = new RecordHeaders();
            byte[] reference = bytes.serializer().serialize("t", headers, payload(MIB));
            assertThrows(
                    SerializationException.class, () -> numbers.deserializer().deserialize("t", headers, reference));
            assertTrue(isMarked(headers));
        }
    }

    @Test
    @SuppressWarnings("unchecked")
    void aSerdeThatWrapsOursCountsAsHidingTheReference() throws Exception {
        try (Serde<byte[]> inner = serde(folder(folder));
                Serde<List<byte[]>> list = Serdes.ListSerde(ArrayList.class, inner)) {
            Headers headers = new RecordHeaders();
            byte[] value = list.serializer().serialize("t", headers, List.of(payload(MIB), payload(1)));
            assertArrayEquals(
                    payload(MIB),
                    list.deserializer().deserialize("t", headers, value).get(0));
            assertFalse(isMarked(headers));
            assertEquals(files(folder), files(folder.resolve("t/permanent")));
        }
    }

    @Test
    void serdesWithEqualSettingsShareTheirDownloadsAndAreCountedInJmx() throws Exception {
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            byte[] reference = serde(store).serializer().serialize("t", payload(MIB));
            List<Serde<byte[]>> kept = new ArrayList<>();
            for (int round = 0; round < 3; round++) {
                Serde<byte[]> serde = serde(with(store, ".threshold", round));
                assertArrayEquals(payload(MIB), serde.deserializer().deserialize("t", reference));
                kept.add(serde);
            }
            assertEquals(MIB, outage.downloaded.get());
            ObjectName bean = new ObjectName("kafka.serde:type=claim-check-metrics,direction=consume");
            assertTrue((Double) ManagementFactory.getPlatformMBeanServer().getAttribute(bean, "offloaded-records-total")
                    >= 3);
        }
    }

    @Test
    void everyReleasedFixtureOpens() throws Exception {
        Path fixtures = ROOT.resolve("tests/fixtures/v1");
        List<Path> references = files(fixtures).stream()
                .filter(file -> file.toString().endsWith(".json"))
                .toList();
        assertTrue(references.size() >= 6);
        try (Serde<byte[]> serde = serde(folder(fixtures.resolve("store"), ".known.as", "s3://bucket/prefix"))) {
            for (Path reference : references) {
                byte[] payload = serde.deserializer().deserialize("videos", Files.readAllBytes(reference));
                assertEquals("Too large for Kafka.\n".repeat(20), new String(payload, UTF_8));
            }
        }
    }

    /** The recipe of docs/java.md. */
    @Test
    @Tag("servers")
    void aPlainConsumerPassesOverAnErasedRecord() throws Exception {
        Map<String, Object> store = s3(S3);
        String topic = topic();
        send(
                store,
                List.of(
                        new ProducerRecord<>(topic, "gone", payload(MIB)),
                        new ProducerRecord<>(topic, "kept", payload(MIB))));
        claimCheck("erase --key gone --delete -t " + topic + " --store " + store.get("claim.check.store"));
        assertEquals("kept", read(store, topic, 1).get(0).key());
    }

    @Test
    @Tag("servers")
    void aLinkOpensWithoutCredentials() throws Exception {
        try (PayloadStore store = new PayloadStore(s3(S3))) {
            var record = polled(store.checkIn(new ProducerRecord<>("t", "key", payload(MIB))));
            try (var download = URI.create(store.link(record, Duration.ofMinutes(1)))
                    .toURL()
                    .openStream()) {
                assertArrayEquals(payload(MIB), download.readAllBytes());
            }
        }
    }

    @Test
    @Tag("servers")
    void recordsCrossBothWaysBetweenRustAndJava() throws Exception {
        byte[] text = "It compresses well. ".repeat(200_000).getBytes(UTF_8);
        Path file = Files.write(folder.resolve("sent"), text);
        for (String encoding : List.of("", "compress", "encrypt")) {
            Map<String, Object> store = encoding.isEmpty() ? s3(S3) : with(s3(S3), "." + encoding, true);
            String topic = topic();
            String place = " -t " + topic + " --store " + store.get("claim.check.store");
            send(store, List.of(new ProducerRecord<>(topic, "java", text)));
            assertArrayEquals(text, claimCheck("consume -e" + place));
            claimCheck("produce " + file + place + (encoding.isEmpty() ? "" : " --" + encoding));
            assertArrayEquals(text, read(store, topic, 2).get(1).value());
        }
    }
}
