/**
 * Payloads of any size for Kafka's Java clients, Kafka Streams and Kafka Connect.
 *
 * <p>A large value goes to an object store, and a small reference takes its place. {@link
 * kafkaclaimcheck.ClaimCheckConfig} lists the properties.
 */
package kafkaclaimcheck;
