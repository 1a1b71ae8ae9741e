package kafkaclaimcheck;

import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.DoubleSupplier;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.metrics.JmxReporter;
import org.apache.kafka.common.metrics.KafkaMetricsContext;
import org.apache.kafka.common.metrics.Measurable;
import org.apache.kafka.common.metrics.Metrics;

/** Publishes a client's claim-check metrics in its {@code metrics()} and in JMX. */
final class ClientMetrics implements AutoCloseable {
    private static final String GROUP = "claim-check-metrics";

    final Counters counters = new Counters();

    private final Metrics registry = new Metrics();
    private final Map<String, String> tags;

    private ClientMetrics(String jmxDomain, Map<String, String> tags, String direction) {
        this.tags = tags;
        JmxReporter jmx = new JmxReporter();
        jmx.contextChange(new KafkaMetricsContext(jmxDomain));
        jmx.configure(Map.of());
        registry.removeMetric(registry.metricName("count", "kafka-metrics-count"));
        registry.addReporter(jmx);

        add("inline-records-total", "Records whose value Kafka holds.", counters.inlineRecords::sum);
        add("inline-payload-bytes-total", "The bytes of those values.", counters.inlineBytes::sum);
        add("offloaded-records-total", "Records whose payload the store holds.", counters.offloadedRecords::sum);
        add("offloaded-payload-bytes-total", "The bytes of those payloads.", counters.offloadedBytes::sum);
        add("errors-total", "Records that could not be stored or resolved.", counters.errors::sum);
        if (direction.equals("consume")) {
            add("erased-records-total", "Records whose payload was erased.", counters.erased::sum);
            add("expired-records-total", "Records that Kafka dropped after they were fetched.", counters.expired::sum);
        }
        add("transfers-total", "Payloads that the process has moved.", ofProcess("transfer_seconds_count", direction));
        add("transfer-seconds-total", "The time that they took.", ofProcess("transfer_seconds_sum", direction));
        add(
                "bytes-in-flight",
                "The bytes of the process's requests in progress.",
                ofProcess("bytes_in_flight", direction));
        add("retries-total", "Requests that the process has retried.", ofProcess("retries_total", direction));
        add("hedges-total", "Late requests that the process has sent again.", ofProcess("hedges_total", direction));
    }

    static ClientMetrics ofProducer(String clientId) {
        return new ClientMetrics("kafka.producer", Map.of("client-id", clientId), "produce");
    }

    static ClientMetrics ofConsumer(String clientId) {
        return new ClientMetrics("kafka.consumer", Map.of("client-id", clientId), "consume");
    }

    /** A serde cannot reach its client's registry, so these are only in JMX. */
    static Counters ofSerdes(String direction) {
        ClientMetrics metrics = new ClientMetrics("kafka.serde", Map.of("direction", direction), direction);
        metrics.add("blocked-seconds", "The longest that a call is now waiting.", metrics.counters::longestWaitSeconds);
        return metrics.counters;
    }

    /** Publishes a partition's health. Returns what withdraws it again. */
    Runnable watch(Backlog backlog) {
        Map<String, String> own = new LinkedHashMap<>(tags);
        own.put("topic", backlog.partition.topic());
        own.put("partition", String.valueOf(backlog.partition.partition()));
        List<MetricName> names = List.of(
                add("partition-backlog-records", "Records that are fetched and not yet returned.", own, backlog::size),
                add(
                        "partition-downloading-seconds",
                        "How long the next record has waited.",
                        own,
                        backlog::waitingSeconds),
                add("partition-blocked-seconds", "How long it has been failing.", own, backlog::blockedSeconds));
        return () -> names.forEach(registry::removeMetric);
    }

    Map<MetricName, Metric> beside(Map<MetricName, ? extends Metric> kafkas) {
        Map<MetricName, Metric> all = new HashMap<>(kafkas);
        all.putAll(registry.metrics());
        return Collections.unmodifiableMap(all);
    }

    @Override
    public void close() {
        registry.close();
    }

    private void add(String name, String description, DoubleSupplier value) {
        add(name, description, tags, value);
    }

    private MetricName add(String name, String description, Map<String, String> tags, DoubleSupplier value) {
        MetricName full = registry.metricName(name, GROUP, description, tags);
        registry.addMetric(full, (Measurable) (config, now) -> value.getAsDouble());
        return full;
    }

    /** Sums the crate's samples of one name and direction. */
    private static DoubleSupplier ofProcess(String name, String direction) {
        return () -> {
            Native.load();
            return Native.metrics()
                    .lines()
                    .filter(line -> line.startsWith("claim_check_" + name + "{direction=\"" + direction + "\""))
                    .mapToDouble(line -> Double.parseDouble(line.substring(line.lastIndexOf(' '))))
                    .sum();
        };
    }
}
