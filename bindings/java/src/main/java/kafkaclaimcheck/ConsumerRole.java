package kafkaclaimcheck;

import java.util.function.BiPredicate;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * How the consumers of Kafka Streams differ from an application's.
 *
 * @param resolvesUnmarked the default for references that have neither the header nor a type
 * @param deletesErased whether an erased record is returned as a tombstone. Passing over it would restore an older value
 * @param skips whether to pass over a record that cannot be resolved
 */
record ConsumerRole(
        boolean resolvesUnmarked,
        boolean deletesErased,
        BiPredicate<ConsumerRecord<byte[], byte[]>, ClaimCheckException> skips) {
    static final ConsumerRole APPLICATION = new ConsumerRole(false, false, (record, failure) -> false);
}
