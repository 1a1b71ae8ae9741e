package kafkaclaimcheck;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;

/** Just enough of S3, on loopback, to refuse requests for a while. */
final class Outage implements AutoCloseable {
    final AtomicInteger refused = new AtomicInteger();

    /** The status of every answer, or zero while it works. */
    volatile int status;

    private final Map<String, byte[]> objects = new ConcurrentHashMap<>();
    private final HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);

    Outage() throws IOException {
        server.createContext("/", this::answer);
        server.start();
    }

    Map<String, Object> store() {
        return Support.s3("http://127.0.0.1:" + server.getAddress().getPort());
    }

    /** Waits until the client has asked again, and then works. */
    void endAfterRetries() throws Exception {
        int before = refused.get();
        Support.until(() -> refused.get() >= before + 3);
        status = 0;
    }

    @Override
    public void close() {
        server.stop(0);
    }

    private void answer(HttpExchange exchange) throws IOException {
        try (exchange) {
            String path = exchange.getRequestURI().getPath();
            byte[] body = exchange.getRequestBody().readAllBytes();
            int refusal = status;
            exchange.getResponseHeaders().add("ETag", "\"1\"");
            if (refusal != 0) {
                refused.incrementAndGet();
                exchange.sendResponseHeaders(refusal, -1);
            } else if (exchange.getRequestMethod().equals("PUT")) {
                objects.put(path, body);
                exchange.sendResponseHeaders(200, -1);
            } else if (objects.containsKey(path)) {
                exchange.sendResponseHeaders(200, objects.get(path).length);
                exchange.getResponseBody().write(objects.get(path));
            } else {
                exchange.sendResponseHeaders(404, -1);
            }
        }
    }
}
