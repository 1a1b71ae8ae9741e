package kafkaclaimcheck;

import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.streams.errors.DeserializationExceptionHandler;
import org.apache.kafka.streams.errors.ErrorHandlerContext;
import org.apache.kafka.streams.processor.ProcessorContext;

/** A deserialization exception handler for Kafka Streams. It skips erased records, and fails on any other error. */
public final class SkipErasedHandler implements DeserializationExceptionHandler {
    /** Creates the handler. Kafka Streams calls this. */
    public SkipErasedHandler() {}

    @Override
    public void configure(Map<String, ?> properties) {}

    @Override
    @SuppressWarnings("deprecation") // Its successor is not in the releases before 4.2.
    public DeserializationHandlerResponse handle(
            ErrorHandlerContext context, ConsumerRecord<byte[], byte[]> record, Exception exception) {
        return decide(record, exception);
    }

    /** The releases before 3.9 call this. */
    @Override
    @SuppressWarnings("deprecation")
    public DeserializationHandlerResponse handle(
            ProcessorContext context, ConsumerRecord<byte[], byte[]> record, Exception exception) {
        return decide(record, exception);
    }

    @SuppressWarnings("deprecation")
    private static DeserializationHandlerResponse decide(ConsumerRecord<byte[], byte[]> record, Exception exception) {
        if (!(exception instanceof ErasedPayloadException)) {
            return DeserializationHandlerResponse.FAIL;
        }
        Native.LOG.info(
                "Passing over {} [{}] at offset {}, which is erased",
                record.topic(),
                record.partition(),
                record.offset());
        return DeserializationHandlerResponse.CONTINUE;
    }
}
