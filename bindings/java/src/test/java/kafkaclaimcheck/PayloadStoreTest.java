package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.RandomAccessFile;
import java.io.SequenceInputStream;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationTargetException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serializer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.slf4j.Logger;

class PayloadStoreTest {
    private static final ProducerRecord<String, byte[]> LARGE = new ProducerRecord<>("t", 3, 5L, "key", payload(MIB));

    @TempDir
    Path folder;

    @Test
    void aBatchKeepsItsOrderAndGoesOnAfterAFailure() {
        try (PayloadStore store = new PayloadStore(folder(folder, ".threshold", 20))) {
            var sent = IntStream.range(0, 40)
                    .mapToObj(size -> new ProducerRecord<>("t", "key", payload(size)))
                    .toList();
            List<ConsumerRecord<String, byte[]>> polled = new ArrayList<>();
            store.checkInAll(sent).forEach(record -> polled.add(polled(record)));
            polled.get(10).headers().add("claim-check", null);

            Batch<ConsumerRecord<String, byte[]>> batch = store.checkOutAll(polled);
            for (int size = 0; size < 40; size++) {
                if (size == 10) {
                    assertEquals(
                            "Malformed",
                            assertThrows(ClaimCheckException.class, batch::next).kind());
                } else {
                    assertArrayEquals(payload(size), batch.next().value());
                }
            }
            assertFalse(batch.hasNext());
            assertTrue(isMarked(polled.get(39).headers()), "the caller's record is as it was");
        }
    }

    @Test
    void aBatchLosesNoRecordWhenItsSourceThrows() {
        Iterable<ProducerRecord<Integer, byte[]>> source = () -> new Iterator<>() {
            private int key;

            @Override
            public boolean hasNext() {
                return key < 4;
            }

            @Override
            public ProducerRecord<Integer, byte[]> next() {
                if (++key == 3) {
                    throw new IllegalStateException("this record cannot be read");
                }
                return new ProducerRecord<>("t", key, payload(key));
            }
        };
        try (PayloadStore store = new PayloadStore(folder(folder))) {
            var batch = store.checkInAll(source);
            assertThrows(IllegalStateException.class, batch::next);
            List<Integer> keys = new ArrayList<>();
            batch.forEach(record -> keys.add(record.key()));
            assertEquals(List.of(1, 2, 4), keys);
        }
    }

    @Test
    void aBatchThatCannotStartFailsEachOfItsRecords() {
        PayloadStore store = new PayloadStore(folder(folder));
        var batch = store.checkOutAll(Collections.nCopies(2, polled(store.checkIn(LARGE))));
        store.close();
        assertThrows(ClaimCheckException.class, batch::next);
        assertThrows(ClaimCheckException.class, batch::next);
        assertFalse(batch.hasNext());
    }

    @Test
    void threadsMayShareAnArrayWhileItChanges() {
        byte[] value = ("{\"text\":\"" + "x".repeat(1_000) + "\"}").getBytes(UTF_8);
        try (var serde = SerdeTest.<byte[]>serde(folder(folder))) {
            IntStream.range(0, 2_000).parallel().forEach(round -> {
                value[500] = (byte) round;
                assertSame(value, serde.serializer().serialize("t", value));
            });
        }
    }

    @Test
    void aStreamGoesBothWaysAndOneThatFailsStoresNothing() throws Exception {
        try (PayloadStore store = new PayloadStore(folder(folder, ".max.payload.size", "1MiB"))) {
            InputStream broken = InputStream.nullInputStream();
            broken.close();
            assertThrows(
                    IOException.class,
                    () -> store.checkIn(
                            LARGE, new SequenceInputStream(new ByteArrayInputStream(payload(20 * MIB)), broken)));
            until(() -> files(folder).isEmpty());

            var record = store.checkIn(LARGE, new ByteArrayInputStream(payload(20 * MIB)));
            assertEquals(List.of(3, 5L, "key"), List.of(record.partition(), record.timestamp(), record.key()));
            assertEquals(
                    "TooLarge",
                    assertThrows(ClaimCheckException.class, () -> store.checkOut(polled(record)))
                            .kind());
            try (InputStream payload = store.open(polled(record))) {
                assertArrayEquals(payload(20 * MIB), payload.readAllBytes());
            }
            Files.write(files(folder).get(0), new byte[20 * MIB]);
            try (InputStream payload = store.open(polled(record))) {
                assertThrows(CorruptPayloadException.class, payload::readAllBytes);
                assertThrows(CorruptPayloadException.class, payload::read);
            }
        }
    }

    @Test
    void closeEndsACallThatIsBlocked() throws Exception {
        try (Outage outage = new Outage()) {
            outage.hold();
            PayloadStore store = new PayloadStore(outage.store());
            var blocked = new FutureTask<>(() -> assertThrows(ClaimCheckException.class, () -> store.checkIn(LARGE))
                    .kind());
            new Thread(blocked).start();
            until(() -> outage.held.get() > 0);
            store.close();
            assertEquals("Closed", blocked.get());
            assertEquals(
                    "Closed",
                    assertThrows(ClaimCheckException.class, () -> store.checkIn(LARGE))
                            .kind());
        }
    }

    @Test
    void checkingOutWaitsForTheStore() throws Exception {
        try (Outage outage = new Outage();
                PayloadStore store = new PayloadStore(outage.store())) {
            for (int status : new int[] {403, 503}) {
                var record = polled(store.checkIn(LARGE));
                outage.status = status;
                var reading = new FutureTask<>(
                        () -> store.checkOutAll(List.of(record)).next());
                new Thread(reading).start();
                int before = outage.refused.get();
                until(() -> outage.refused.get() > before + 1 || reading.isDone());
                outage.status = 0;
                assertArrayEquals(LARGE.value(), reading.get().value());
            }
        }
    }

    @Test
    void abandonedBatchesHoldNoMemory() throws Exception {
        succeed("-Xmx256m", Abandoning.class.getName(), folder.toString());
    }

    static final class Abandoning {
        public static void main(String[] arguments) throws Exception {
            List<Batch<?>> abandoned = new ArrayList<>();
            try (PayloadStore store = new PayloadStore(folder(Path.of(arguments[0]), ".batch.memory.budget", "8MiB"))) {
                List<ConsumerRecord<String, byte[]>> polled = new ArrayList<>();
                store.checkInAll(Collections.nCopies(60, LARGE)).forEach(record -> polled.add(polled(record)));
                long before = residentMib();
                for (int round = 0; round < 10; round++) {
                    for (Batch<?> batch :
                            List.of(store.checkOutAll(polled), store.checkInAll(Collections.nCopies(60, LARGE)))) {
                        batch.next();
                        abandoned.add(batch);
                    }
                }
                assertTrue(residentMib() - before < 200, "it grew by " + (residentMib() - before) + " MiB");
            }
        }

        private static long residentMib() throws IOException {
            return Long.parseLong(Files.readString(Path.of("/proc/self/statm")).split(" ")[1]) / 256;
        }
    }

    @Test
    void theErrorForAnUnusableTemporaryFolderNamesTheRemedy() throws Exception {
        String broken = "-Djava.io.tmpdir=" + folder.resolve("absent");
        Process child = java(broken, Child.class.getName(), folder.toString()).start();
        String output = new String(child.getInputStream().readAllBytes(), UTF_8);
        assertTrue(output.contains("-Dclaim.check.tmpdir") && !output.contains("Rust"), output);
        succeed(broken, "-Dclaim.check.tmpdir=" + folder, Child.class.getName(), folder.toString());
    }

    @Test
    void aRelocatedJarSaysSo() throws Exception {
        // A name of the same length leaves the class files valid.
        String moved = "shadedclaimchek";
        ClassLoader loader = new ClassLoader(getClass().getClassLoader()) {
            @Override
            protected Class<?> findClass(String name) {
                try (InputStream file = getResourceAsStream(name.replace(moved + ".", "kafkaclaimcheck/") + ".class")) {
                    byte[] bytes = new String(file.readAllBytes(), ISO_8859_1)
                            .replace("kafkaclaimcheck", moved)
                            .getBytes(ISO_8859_1);
                    return defineClass(name, bytes, 0, bytes.length);
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            }
        };
        var constructor = loader.loadClass(moved + ".PayloadStore").getConstructor(Map.class);
        Throwable error = assertThrows(InvocationTargetException.class, () -> constructor.newInstance(folder(folder)));
        assertTrue(
                error.getCause().getMessage().contains("relocated"),
                error.getCause().toString());
    }

    @Test
    void aPanicBecomesAnException() {
        try (Engine engine = new Engine(new ClaimCheckConfig(folder(folder)), false);
                Upload neverStarted = new Upload(engine, "t", payload(1), Upload.Purpose.SEND)) {
            assertTrue(assertThrows(RuntimeException.class, neverStarted::reference)
                    .getMessage()
                    .contains("panic"));
        }
    }

    /** In a JVM of its own, because each copy of the serdes takes over their beans in JMX, which other tests read. */
    @Test
    void itWorksFromSeveralClassLoaders() throws Exception {
        Process child = java(Loaders.class.getName(), folder.toString()).start();
        String output = new String(child.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, child.waitFor(), output);
        assertEquals(3, files(folder).size());
    }

    static final class Loaders {
        public static void main(String[] arguments) throws Exception {
            URL[] jars = Stream.of(PayloadStore.class, Serializer.class, Logger.class)
                    .map(type -> type.getProtectionDomain().getCodeSource().getLocation())
                    .toArray(URL[]::new);
            Map<String, Object> config = folder(Path.of(arguments[0]));
            for (int round = 0; round < 3; round++) {
                try (URLClassLoader loader = new URLClassLoader(jars, ClassLoader.getPlatformClassLoader())) {
                    Class<?> type = loader.loadClass(ClaimCheckSerializer.class.getName());
                    Object serializer = type.getConstructor().newInstance();
                    type.getMethod("configure", Map.class, boolean.class).invoke(serializer, config, false);
                    type.getMethod("serialize", String.class, Object.class).invoke(serializer, "t", payload(MIB));
                    type.getMethod("close").invoke(serializer);
                }
                System.gc();
            }
        }
    }

    @Test
    void closeEndsTheThreadsLogsGoToSlf4jAndTheJvmExitsWithAStoreOpen() throws Exception {
        Process child = java(
                        "-Dorg.slf4j.simpleLogger.log.kafkaclaimcheck=debug", Child.class.getName(), folder.toString())
                .start();
        String output = new String(child.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, child.waitFor(), output);
        assertTrue(
                output.lines().anyMatch(line -> line.contains("DEBUG kafkaclaimcheck") && line.contains("offloaded")),
                output);
    }

    @Test
    void onAnotherPlatformTheErrorSaysHowToBuildALibrary() throws Exception {
        Process child = java("-Dos.arch=abacus", Child.class.getName(), folder.toString())
                .start();
        String output = new String(child.getInputStream().readAllBytes(), UTF_8);
        assertTrue(output.contains("abacus") && output.contains("mvn package"), output);
    }

    @Test
    void aFullHeapIsNotBlamedOnARecord() throws Exception {
        Process child =
                java("-Xmx24m", SmallHeap.class.getName(), folder.toString()).start();
        String output = new String(child.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, child.waitFor(), output);
    }

    static final class SmallHeap {
        public static void main(String[] arguments) throws Exception {
            Path large = Path.of(arguments[0], "large");
            try (var file = new RandomAccessFile(large.toFile(), "rw")) {
                file.setLength(30 * MIB);
            }
            try (PayloadStore store = new PayloadStore(folder(Path.of(arguments[0])));
                    InputStream payload = Files.newInputStream(large)) {
                var small = new ProducerRecord<>("t", "small", payload(5));
                var batch = store.checkOutAll(List.of(polled(store.checkIn(LARGE, payload)), polled(small)));
                for (int attempt = 0; attempt < 2; attempt++) {
                    try {
                        fail("it returned " + batch.next().key());
                    } catch (OutOfMemoryError expected) {
                        assertTrue(batch.hasNext());
                    }
                }
            }
        }
    }

    static final class Child {
        public static void main(String[] arguments) throws Exception {
            try (PayloadStore store = new PayloadStore(folder(Path.of(arguments[0])))) {
                store.checkIn(LARGE);
                assertTrue(hasNativeThreads());
            }
            until(() -> !hasNativeThreads());
            new PayloadStore(folder(Path.of(arguments[0]))).checkIn(LARGE);
        }

        private static boolean hasNativeThreads() {
            try (Stream<Path> threads = Files.list(Path.of("/proc/self/task"))) {
                for (Path thread : threads.toList()) {
                    if (Files.readString(thread.resolve("comm")).startsWith("claim-check")) {
                        return true;
                    }
                }
                return false;
            } catch (IOException justEnded) {
                return hasNativeThreads();
            }
        }
    }
}
