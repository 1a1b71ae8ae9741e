package kafkaclaimcheck;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/** Just enough of S3, on loopback, to refuse or hold requests for a while. It serves no ranges. */
final class Outage implements AutoCloseable {
    final AtomicInteger refused = new AtomicInteger();
    final AtomicInteger held = new AtomicInteger();
    final AtomicLong downloaded = new AtomicLong();

    /** The status of every answer, or zero while it works. */
    volatile int status;

    /** The S3 error code and the status for single objects, by their references. */
    private final Map<String, Map.Entry<Integer, String>> refusals = new ConcurrentHashMap<>();

    private volatile CountDownLatch gate = new CountDownLatch(0);
    private final Map<String, byte[]> objects = new ConcurrentHashMap<>();
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);

    Outage() throws IOException {
        server.createContext("/", this::answer);
        server.setExecutor(threads);
        server.start();
    }

    /** A new store, whose requests fail at once. */
    Map<String, Object> store() {
        return Support.with(
                Support.s3("http://127.0.0.1:" + server.getAddress().getPort()), ".retry.for", "0s", ".hedge", false);
    }

    /** Waits until the client has asked again, and then works. */
    void endAfterRetries() throws Exception {
        int before = refused.get();
        Support.until(() -> refused.get() >= before + 2);
        status = 0;
    }

    void hold() {
        gate = new CountDownLatch(1);
    }

    void release() {
        gate.countDown();
    }

    void refuse(byte[] reference, int status, String code) {
        refusals.put(path(reference), Map.entry(status, code));
    }

    void lose(byte[] reference) {
        objects.remove(path(reference));
    }

    void erase(byte[] reference) {
        objects.put(path(reference) + ".erased", new byte[0]);
        lose(reference);
    }

    @Override
    public void close() {
        release();
        server.stop(0);
        threads.shutdownNow();
    }

    private static String path(byte[] reference) {
        return Support.uri(reference).substring("s3:/".length());
    }

    private void answer(HttpExchange exchange) throws IOException {
        try (exchange) {
            String path = exchange.getRequestURI().getPath();
            byte[] body = exchange.getRequestBody().readAllBytes();
            if (gate.getCount() > 0) {
                held.addAndGet(exchange.getRequestMethod().equals("HEAD") ? 0 : 1);
                gate.await();
            }
            int refusal = status;
            byte[] object = objects.get(path);
            exchange.getResponseHeaders().add("ETag", "\"1\"");
            if (refusal != 0) {
                refused.incrementAndGet();
                exchange.sendResponseHeaders(refusal, -1);
            } else if (refusals.containsKey(path)) {
                exchange.sendResponseHeaders(refusals.get(path).getKey(), 0);
                exchange.getResponseBody()
                        .write(("<Error><Code>" + refusals.get(path).getValue() + "</Code></Error>").getBytes());
            } else if (exchange.getRequestMethod().equals("PUT")) {
                objects.put(path, body);
                exchange.sendResponseHeaders(200, -1);
            } else if (object == null) {
                exchange.sendResponseHeaders(404, -1);
            } else if (exchange.getRequestMethod().equals("HEAD")) {
                exchange.getResponseHeaders().add("Content-Length", "" + object.length);
                exchange.sendResponseHeaders(200, -1);
            } else {
                downloaded.addAndGet(object.length);
                exchange.sendResponseHeaders(200, object.length);
                exchange.getResponseBody().write(object);
            }
        } catch (InterruptedException closed) {
            Thread.currentThread().interrupt();
        }
    }
}
