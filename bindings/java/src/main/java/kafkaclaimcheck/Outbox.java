package kafkaclaimcheck;

import java.util.Objects;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import kafkaclaimcheck.Engine.Route;
import org.apache.kafka.clients.producer.BufferExhaustedException;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.InterruptException;
import org.apache.kafka.common.errors.TimeoutException;

/** Takes serialized records, offloads the large ones, and passes all to Kafka's producer in order. */
final class Outbox {
    /** What a waiting record is charged beyond its bytes, so that tiny ones cannot pile up uncounted. */
    private static final int OVERHEAD = 512;

    final SendQueue queue;

    private final Producer<byte[], byte[]> inner;
    private final Engine engine;
    private final Notes notes;
    private final Counters counters;
    private final long maxBlockMillis;
    private final long deliveryMillis;

    /** For the records that wait in the heap. The store's own budget holds the payloads that are being uploaded. */
    private final Semaphore memory;

    private final int memorySize;

    /** The last failure that Kafka's producer has not seen, and so would not let stop a commit. */
    private volatile Exception unseenFailure;

    Outbox(Producer<byte[], byte[]> inner, ClientSetup setup, String clientId, Counters counters) {
        this.inner = inner;
        this.counters = counters;
        engine = setup.own(new Engine(setup.claimCheck, false));
        notes = setup.own(new Notes(setup, clientId));
        queue = new SendQueue(clientId);
        maxBlockMillis = setup.config.getLong(ProducerConfig.MAX_BLOCK_MS_CONFIG);
        deliveryMillis = setup.config.getInt(ProducerConfig.DELIVERY_TIMEOUT_MS_CONFIG);
        memorySize = (int) Math.min(setup.config.getLong(ProducerConfig.BUFFER_MEMORY_CONFIG), Integer.MAX_VALUE);
        memory = new Semaphore(memorySize, true);
    }

    /** The record's headers are the outbox's to change. {@code mayWait} throws if the producer's state forbids a send. */
    Future<RecordMetadata> send(ProducerRecord<byte[], byte[]> record, Callback callback, Runnable mayWait) {
        Route route = engine.route(record.key(), record.value(), record.headers());
        Marker.set(record.headers(), route != Route.INLINE);
        if (route != Route.OFFLOAD && !queue.holds(record.topic())) {
            counters.count(false, record.value());
            return inner.send(record, callback);
        }
        mayWait.run();
        Deadline deadline = Deadline.after(maxBlockMillis);
        // As in Kafka's producer, the caller waits for a topic's metadata. No payload is stored for a denied topic.
        inner.partitionsFor(record.topic());
        Waiting waiting = new Waiting(record, route == Route.OFFLOAD, callback);
        try {
            waiting.reserve(deadline);
            queue.add(record.topic(), waiting);
        } catch (RuntimeException | Error refusal) {
            waiting.release();
            throw refusal;
        }
        return waiting.outcome;
    }

    /** Fails a record that Kafka's producer has not been given. */
    void fail(Outcome outcome, Exception failure) {
        unseenFailure = failure;
        counters.errors.increment();
        outcome.fail(failure);
    }

    Exception unseenFailure() {
        return unseenFailure;
    }

    void forgetFailure() {
        unseenFailure = null;
    }

    private static byte[] copy(byte[] bytes) {
        return bytes == null ? null : bytes.clone();
    }

    /** It has its own copy of the record, because the caller may reuse its arrays once {@code send} has returned. */
    private final class Waiting implements SendQueue.Send {
        private final ProducerRecord<byte[], byte[]> record;
        private final int length;
        private final Outcome outcome;
        private final Deadline delivery = Deadline.after(deliveryMillis);

        /** Null for a value that stays in the record. */
        private final Upload upload;

        private int charge;
        private volatile RuntimeException cancellation;

        Waiting(ProducerRecord<byte[], byte[]> sent, boolean isOffloaded, Callback callback) {
            long timestamp = Objects.requireNonNullElseGet(sent.timestamp(), System::currentTimeMillis);
            record = new ProducerRecord<>(
                    sent.topic(),
                    sent.partition(),
                    timestamp,
                    copy(sent.key()),
                    isOffloaded ? null : copy(sent.value()));
            sent.headers().forEach(header -> record.headers().add(header.key(), copy(header.value())));
            length = Engine.length(sent.value());
            outcome = new Outcome(record, callback);
            upload = isOffloaded ? new Upload(engine, sent.topic(), sent.value(), Upload.Purpose.SEND) : null;
        }

        void reserve(Deadline deadline) {
            long size = OVERHEAD
                    + Engine.length(record.key())
                    + Engine.length(record.value())
                    + Engine.size(record.headers());
            int wanted = (int) Math.min(size, memorySize);
            try {
                if (!memory.tryAcquire(wanted, deadline.millisLeft(), TimeUnit.MILLISECONDS)) {
                    throw exhausted(ProducerConfig.BUFFER_MEMORY_CONFIG);
                }
                charge = wanted;
                while (upload != null && !upload.start(deadline.tick())) {
                    if (Thread.interrupted()) {
                        throw new InterruptedException();
                    }
                    if (deadline.hasPassed()) {
                        throw exhausted("claim.check.batch.memory.budget");
                    }
                }
            } catch (InterruptedException interrupt) {
                throw new InterruptException(interrupt);
            }
        }

        @Override
        public void handOver() {
            try {
                byte[] value = upload == null ? record.value() : reference();
                throwIfCancelled();
                inner.send(
                        new ProducerRecord<>(
                                record.topic(),
                                record.partition(),
                                record.timestamp(),
                                record.key(),
                                value,
                                record.headers()),
                        outcome);
                counters.count(upload != null, length);
                release();
            } catch (RuntimeException | Error failure) {
                release();
                fail(outcome, forCallback(failure));
            }
        }

        @Override
        public void cancel(RuntimeException why) {
            cancellation = why;
        }

        void release() {
            memory.release(charge);
            charge = 0;
            if (upload != null) {
                upload.close();
            }
        }

        private byte[] reference() {
            throwIfCancelled();
            while (!upload.await(delivery.tick())) {
                throwIfCancelled();
                if (delivery.hasPassed()) {
                    throw new TimeoutException(
                            "The store has not taken the payload within delivery.timeout.ms, " + deliveryMillis);
                }
            }
            notes.write(record.topic(), upload);
            return upload.reference();
        }

        private void throwIfCancelled() {
            if (cancellation != null) {
                throw cancellation;
            }
        }

        /** A producer in an error state throws its cause wrapped. Frameworks tell from the cause that they were fenced. */
        private Exception forCallback(Throwable failure) {
            if (cancellation != null) {
                return cancellation;
            }
            if (failure.getClass() == KafkaException.class && failure.getCause() instanceof ApiException cause) {
                return cause;
            }
            return failure instanceof Exception exception ? exception : new KafkaException(failure);
        }

        private BufferExhaustedException exhausted(String setting) {
            return new BufferExhaustedException(
                    "Records that wait for the store have filled " + setting + " for max.block.ms, " + maxBlockMillis);
        }
    }
}
