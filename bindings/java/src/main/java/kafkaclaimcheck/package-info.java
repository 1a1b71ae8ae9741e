/**
 * Payloads of any size for Kafka's Java clients, Kafka Streams and Kafka Connect.
 *
 * <p>A large value goes to an object store, and a small reference takes its place in the record. Start with
 * {@link kafkaclaimcheck.ClaimCheckClients}. Every class is configured with properties that start with {@code claim.check.}. Only {@code claim.check.store}, the store's URL, is
 * required. The project's docs/java.md lists them all.
 */
package kafkaclaimcheck;
