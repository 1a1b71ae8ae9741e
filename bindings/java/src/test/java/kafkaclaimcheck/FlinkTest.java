package kafkaclaimcheck;

import static java.nio.charset.StandardCharsets.UTF_8;
import static kafkaclaimcheck.Support.*;
import static org.junit.jupiter.api.Assertions.*;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.DeserializationSchema.InitializationContext;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The recipe of docs/java.md. Flink 1.20's connector does not run on Kafka 4's client. */
@Tag("servers")
@Tag("before-4.0")
class FlinkTest {
    @TempDir
    Path folder;

    @Test
    @SuppressWarnings("unchecked")
    void aJobPassesOverAnErasedRecordAndRustReadsWhatItWrites() throws Exception {
        String in = topic();
        String out = topic();
        String large = "x".repeat(2 * MIB);
        Map<String, String> config = Map.of(
                "claim.check.store", folder.toString(), "claim.check.delegate", Serdes.StringSerde.class.getName());
        send(
                folder(folder),
                Stream.of("erased", "kept")
                        .map(key -> new ProducerRecord<>(in, key, (key + large).getBytes(UTF_8)))
                        .toList());
        claimCheck("erase --key erased --delete -t " + in + " --store " + folder);

        KafkaSource<String> source = KafkaSource.<String>builder()
                .setBootstrapServers(BROKER)
                .setTopics(in)
                .setBounded(OffsetsInitializer.latest())
                .setDeserializer(new Payloads(new HashMap<>(config)))
                .build();
        var serializer = (Class<ClaimCheckSerializer<String>>) (Class<?>) ClaimCheckSerializer.class;
        KafkaSink<String> sink = KafkaSink.<String>builder()
                .setBootstrapServers(BROKER)
                .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                        .setTopic(out)
                        .setKafkaValueSerializer(serializer, config)
                        .build())
                .build();
        var loopback = Configuration.fromMap(Map.of(
                "rest.bind-address",
                "127.0.0.1",
                "rest.address",
                "127.0.0.1",
                "jobmanager.bind-host",
                "127.0.0.1",
                "taskmanager.bind-host",
                "127.0.0.1"));
        var flink = StreamExecutionEnvironment.createLocalEnvironment(1, loopback);
        flink.fromSource(source, WatermarkStrategy.noWatermarks(), in)
                .map(String::toUpperCase)
                .sinkTo(sink);
        flink.execute();

        assertEquals(
                ("kept" + large).toUpperCase(),
                new String(claimCheck("consume -e -t " + out + " --store " + folder), UTF_8));
    }

    static final class Payloads implements KafkaRecordDeserializationSchema<String> {
        private static final long serialVersionUID = 1L;

        private final HashMap<String, String> config;
        private transient Deserializer<String> values;

        Payloads(HashMap<String, String> config) {
            this.config = config;
        }

        @Override
        public void open(InitializationContext context) {
            values = new ClaimCheckDeserializer<>(new StringDeserializer());
            values.configure(config, false);
        }

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<String> out) {
            try {
                out.collect(values.deserialize(record.topic(), record.headers(), record.value()));
            } catch (ErasedPayloadException erased) {
                // Pass over it.
            }
        }

        @Override
        public TypeInformation<String> getProducedType() {
            return Types.STRING;
        }
    }
}
