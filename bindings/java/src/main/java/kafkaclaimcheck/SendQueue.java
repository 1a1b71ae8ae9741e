package kafkaclaimcheck;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.errors.InterruptException;

/**
 * Keeps each topic's records in order while their uploads overlap.
 *
 * <p>A topic has a lane only while one of its records is waiting. The lane's thread hands them to Kafka's producer.
 */
final class SendQueue {
    /** A record that has been accepted. */
    interface Send {
        /** Waits for the upload, and hands the record to Kafka's producer or fails it. It throws nothing. */
        void handOver();

        /** Makes {@link #handOver} fail the record, unless it is past that point. */
        void cancel(RuntimeException why);
    }

    private record Numbered(long number, Send send) {}

    private final String threadName;
    private final String networkThreadName;

    /** A record stays in its lane until it has been handed over. Changes need this object's lock. */
    private final Map<String, Deque<Numbered>> lanes = new ConcurrentHashMap<>();

    private long accepted;
    private RuntimeException closure;

    SendQueue(String clientId) {
        threadName = "claim-check-sender | " + clientId;
        networkThreadName = KafkaProducer.NETWORK_THREAD_PREFIX + " | " + clientId;
    }

    /** Returns whether a record of this topic would overtake another if it went straight to Kafka's producer. */
    boolean holds(String topic) {
        return lanes.containsKey(topic);
    }

    synchronized void add(String topic, Send send) {
        if (closure != null) {
            send.cancel(closure);
        }
        Deque<Numbered> lane = lanes.get(topic);
        if (lane == null) {
            lane = new ArrayDeque<>();
            Thread thread = new Thread(() -> drain(topic), threadName);
            thread.setDaemon(true);
            thread.start();
            lanes.put(topic, lane);
        }
        lane.add(new Numbered(++accepted, send));
    }

    /** Waits until the records accepted so far have been handed over. Returns false if the time runs out. */
    synchronized boolean await(Deadline deadline) {
        long last = accepted;
        while (lanes.values().stream().anyMatch(lane -> lane.element().number() <= last)) {
            long left = deadline.millisLeft();
            if (left == 0) {
                return false;
            }
            try {
                wait(left);
            } catch (InterruptedException interrupt) {
                throw new InterruptException(interrupt);
            }
        }
        return true;
    }

    synchronized void cancelAll(RuntimeException why) {
        lanes.values().forEach(lane -> lane.forEach(waiting -> waiting.send().cancel(why)));
    }

    /** Fails the records that are waiting, and any that come later. */
    synchronized void close(RuntimeException why) {
        closure = why;
        cancelAll(why);
    }

    /** Returns whether the current thread runs callbacks, so that it must not wait for records. */
    boolean isInCallback() {
        String name = Thread.currentThread().getName();
        return name.equals(threadName) || name.equals(networkThreadName);
    }

    private void drain(String topic) {
        for (Send send = first(topic); send != null; send = advance(topic)) {
            send.handOver();
        }
    }

    private synchronized Send first(String topic) {
        return lanes.get(topic).element().send();
    }

    private synchronized Send advance(String topic) {
        Deque<Numbered> lane = lanes.get(topic);
        lane.remove();
        notifyAll();
        if (lane.isEmpty()) {
            lanes.remove(topic);
            return null;
        }
        return lane.element().send();
    }
}
