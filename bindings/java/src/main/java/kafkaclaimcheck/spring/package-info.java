/** Factories for Spring for Apache Kafka, whose jars you provide. */
package kafkaclaimcheck.spring;
