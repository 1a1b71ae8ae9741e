import java.util.List;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/** Prints each property of Kafka's Java clients with its default, which is empty if it has none. */
public final class ClientProperties {
    public static void main(String[] arguments) {
        for (ConfigDef client : List.of(ProducerConfig.configDef(), ConsumerConfig.configDef(), AdminClientConfig.configDef())) {
            client.configKeys().forEach((name, key) -> {
                String value = key.hasDefault() ? ConfigDef.convertToString(key.defaultValue, key.type) : null;
                System.out.println(name + "=" + (value == null ? "" : value.replace("class ", "")));
            });
        }
    }
}
