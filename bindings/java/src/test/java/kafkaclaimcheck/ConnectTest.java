package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import javax.tools.ToolProvider;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

public class ConnectTest {
    private static final String LARGE = "x".repeat(2 * MIB);

    @TempDir
    Path folder;

    @Test
    @Tag("servers")
    @Tag("from-4.0")
    void aWorkerRunsASourceAndASinkAndAnOutageCostsNoRecord() throws Exception {
        String topic = topic();
        String dead = topic();
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            Map<String, Object> both = Map.of("errors.tolerance", "all", "topics", topic, "folder", folder);
            Map<String, Object> source =
                    with(both, "name", unique("source"), "connector.class", Source.class.getName());
            Map<String, Object> sink = with(
                    both,
                    "name",
                    unique("sink"),
                    "connector.class",
                    Sink.class.getName(),
                    "errors.deadletterqueue.topic.name",
                    dead);

            // The first record is no JSON, and the sink meets it during the outage.
            send(store, List.of(new ProducerRecord<>(topic, "bad", LARGE.getBytes(UTF_8))));
            outage.status = 503;
            Process process = startWorker(store, file("source", source), file("sink", sink));
            try {
                until(() ->
                        log(process).contains("cannot read s3") && log(process).contains("cannot write s3"));
                outage.status = 0;
                until(() -> Files.exists(folder.resolve("good")));
                assertEquals(LARGE, Files.readString(folder.resolve("good")));
                var letter =
                        read(with(store, ".resolve.unmarked", false), dead, 1).get(0);
                assertEquals(List.of("bad", LARGE), List.of(letter.key(), new String(letter.value(), UTF_8)));
            } finally {
                process.destroyForcibly().waitFor();
            }
        }
    }

    @Test
    @Tag("servers")
    @Tag("from-4.0")
    void aWrongKeyFailsTheTaskAndSkipsNothing() throws Exception {
        String topic = topic();
        try (Outage outage = new Outage()) {
            Map<String, Object> store = outage.store();
            send(store, List.of(new ProducerRecord<>(topic, "good", LARGE.getBytes(UTF_8))));
            outage.status = 403;
            String name = unique("sink");
            Map<String, Object> sink = Map.of(
                    "name",
                    name,
                    "connector.class",
                    Sink.class.getName(),
                    "errors.tolerance",
                    "all",
                    "topics",
                    topic,
                    "folder",
                    folder);
            Process process = startWorker(store, file("sink", sink));
            try {
                until(() -> log(process).contains("Task is being killed"));
                assertTrue(log(process).contains("403")
                        && committed("connect-" + name, new TopicPartition(topic, 0)) <= 0);
            } finally {
                process.destroyForcibly().waitFor();
            }
        }
    }

    @Test
    void anInterruptDuringAnOutageIsNothingThatConnectTolerates() throws Exception {
        try (Outage outage = new Outage();
                ClaimCheckConverter converter = new ClaimCheckConverter()) {
            converter.configure(outage.store(), false);
            byte[] reference = converter.fromConnectData("t", null, payload(MIB));
            outage.status = 503;
            Thread.currentThread().interrupt();
            assertThrows(Error.class, () -> converter.toConnectData("t", reference));
            assertThrows(Error.class, () -> converter.fromConnectData("t", null, payload(MIB)));
            assertTrue(Thread.interrupted());
        }
    }

    @Test
    void aDelegateFromAnotherPluginRunsUnderItsOwnClassLoader() throws Exception {
        Path source = Files.writeString(folder.resolve("Plugin.java"), """
                import org.apache.kafka.common.config.ConfigDef;

                public class Plugin extends org.apache.kafka.connect.storage.StringConverter {
                    public void configure(java.util.Map<String, ?> config, boolean isKey) {
                        ConfigDef.parseType("strategy", config.get("strategy"), ConfigDef.Type.CLASS);
                    }
                }
                """);
        assertEquals(0, ToolProvider.getSystemJavaCompiler().run(null, null, null, "-proc:none", source.toString()));
        try (URLClassLoader plugin = new URLClassLoader(
                        new URL[] {folder.toUri().toURL()}, getClass().getClassLoader());
                ClaimCheckConverter converter = new ClaimCheckConverter()) {
            converter.configure(folder(folder, ".delegate", plugin.loadClass("Plugin"), "strategy", "Plugin"), false);
            assertEquals(
                    LARGE,
                    converter
                            .toConnectData("t", converter.fromConnectData("t", null, LARGE))
                            .value());
        }
    }

    private Process startWorker(Map<String, Object> store, String... connectors) throws IOException {
        Map<String, Object> worker = with(Map.of(), "bootstrap.servers", BROKER, "listeners", "http://127.0.0.1:0");
        worker.put("plugin.discovery", "service_load");
        worker.put("offset.storage.file.filename", folder.resolve("offsets"));
        worker.put("key.converter", "org.apache.kafka.connect.storage.StringConverter");
        worker.put("value.converter", ClaimCheckConverter.class.getName());
        worker.put("value.converter.claim.check.delegate", "org.apache.kafka.connect.json.JsonConverter");
        worker.put("value.converter.schemas.enable", false);
        store.forEach((name, value) -> worker.put("value.converter." + name, value));
        ProcessBuilder command = java(
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                "org.apache.kafka.connect.cli.ConnectStandalone",
                file("worker", worker));
        command.command().addAll(List.of(connectors));
        return command.redirectOutput(folder.resolve("log").toFile()).start();
    }

    private String log(Process worker) throws IOException {
        String log = Files.readString(folder.resolve("log"));
        assertTrue(worker.isAlive(), log);
        return log;
    }

    private String file(String name, Map<String, Object> properties) throws IOException {
        String text = properties.entrySet().stream().map(Object::toString).collect(Collectors.joining("\n"));
        return Files.writeString(folder.resolve(name + ".properties"), text).toString();
    }

    /** Gives one large record. */
    public static final class Source extends SourceConnector {
        private Map<String, String> properties;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> properties) {
            this.properties = properties;
        }

        @Override
        public Class<? extends Task> taskClass() {
            return Giving.class;
        }

        @Override
        public List<Map<String, String>> taskConfigs(int maxTasks) {
            return List.of(properties);
        }

        @Override
        public void stop() {}

        @Override
        public ConfigDef config() {
            return new ConfigDef();
        }
    }

    public static final class Giving extends SourceTask {
        private List<SourceRecord> records;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> properties) {
            Schema text = Schema.STRING_SCHEMA;
            records =
                    List.of(new SourceRecord(Map.of(), Map.of(), properties.get("topics"), text, "good", text, LARGE));
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            List<SourceRecord> given = records;
            records = List.of();
            return given;
        }

        @Override
        public void stop() {}
    }

    /** Writes each value to a file that is named by its key. */
    public static final class Sink extends SinkConnector {
        private Map<String, String> properties;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> properties) {
            this.properties = properties;
        }

        @Override
        public Class<? extends Task> taskClass() {
            return Saving.class;
        }

        @Override
        public List<Map<String, String>> taskConfigs(int maxTasks) {
            return List.of(properties);
        }

        @Override
        public void stop() {}

        @Override
        public ConfigDef config() {
            return new ConfigDef();
        }
    }

    public static final class Saving extends SinkTask {
        private Path folder;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> properties) {
            folder = Path.of(properties.get("folder"));
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            try {
                for (SinkRecord record : records) {
                    Files.move(
                            Files.writeString(folder.resolve("partial"), (String) record.value()),
                            folder.resolve((String) record.key()));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void stop() {}
    }
}
