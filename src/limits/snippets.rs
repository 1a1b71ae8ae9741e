//! Settings and commands that apply the same limits to other clients and to Kafka's own tools.

use super::report::Snippet;
use super::size::Size;
use crate::Result;

/// No snippet lowers one of these defaults of the Java client. librdkafka's are no higher.
const JAVA_LIMIT: usize = 1 << 20;
const JAVA_BUFFER: usize = 32 << 20;
const JAVA_FETCH: usize = 50 << 20;
/// Go's producers have one limit for a record and a batch. This many records fit a stock topic, once the gateway has
/// offloaded those of 16 KiB and more.
const GO_BATCH: usize = 60;

/// Builds the snippets. `limit` is for clients. `topic_limit` may be higher, so that no snippet lowers the topic's
/// limit.
pub(super) fn snippets(brokers: &str, topic: &str, limit: usize, topic_limit: usize) -> Vec<Snippet> {
    let limit = limit.max(JAVA_LIMIT);
    let producer = [format!("max.request.size={limit}"), format!("buffer.memory={}", limit.max(JAVA_BUFFER))];
    let consumer = [format!("max.partition.fetch.bytes={limit}"), format!("fetch.max.bytes={}", limit.max(JAVA_FETCH))];
    let topic_limit = format!("max.message.bytes={topic_limit}");

    // Only a NUL cannot be quoted, and librdkafka takes none.
    let server = format!("--bootstrap-server {}", shlex::try_quote(brokers).unwrap_or_default());
    let console = |tool: &str, properties: &[String]| {
        let flag = format!(" --{tool}-property ");
        format!("kafka-console-{tool}.sh {server} --topic {topic}{flag}{}", properties.join(&flag))
    };
    [
        ("librdkafka producer", format!("message.max.bytes={limit}")),
        ("librdkafka consumer", consumer.join("\n")),
        ("Java producer", producer.join("\n")),
        ("Java consumer", consumer.join("\n")),
        ("Console producer", console("producer", &producer)),
        ("Console consumer", console("consumer", &consumer)),
        ("New topic", format!("kafka-topics.sh {server} --create --topic {topic} --config {topic_limit}")),
        ("Existing topic", format!("kafka-configs.sh {server} --alter --topic {topic} --add-config {topic_limit}")),
        ("Logstash input, from 7.8", format!("max_partition_fetch_bytes => {limit}")),
        ("Logstash input, up to 7.7", format!("max_partition_fetch_bytes => \"{limit}\"")),
        ("Logstash output", format!("max_request_size => {limit}\nbuffer_memory => {}", limit.max(JAVA_BUFFER))),
        ("Filebeat, which drops larger events", format!("output.kafka.max_message_bytes: {limit}")),
    ]
    .map(|(client, text)| Snippet { client, text })
    .into()
}

/// Returns what each kind of producer needs to send values of `size` bytes through the gateway.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a size of about 1 GB or more.
pub fn behind_gateway(size: usize) -> Result<Vec<Snippet>> {
    let limit = Size::new(size).limit()?.max(JAVA_LIMIT);
    // With room for one record only, a producer could not fill a batch while another is uploaded.
    let buffer = (2 * limit).max(JAVA_BUFFER);
    let snippets = [
        ("librdkafka producer, as in Python, Go, .NET and Node", format!("message.max.bytes={limit}")),
        ("Java producer", format!("max.request.size={limit}\nbuffer.memory={buffer}")),
        (
            "Console producer",
            format!(
                "--request-timeout-ms 30000 --producer-property max.request.size={limit} --producer-property buffer.memory={buffer}"
            ),
        ),
        ("kcat", format!("-X message.max.bytes={limit}")),
        (
            "sarama",
            format!("config.Producer.MaxMessageBytes = {limit}\nconfig.Producer.Flush.MaxMessages = {GO_BATCH}"),
        ),
        ("franz-go", format!("kgo.ProducerBatchMaxBytes({limit}), kgo.MaxBufferedRecords({GO_BATCH})")),
        ("Logstash output", format!("max_request_size => {limit}\nbuffer_memory => {buffer}")),
        (
            "Filebeat, which drops larger events",
            format!("output.kafka.max_message_bytes: {limit}\noutput.kafka.bulk_max_size: {GO_BATCH}"),
        ),
    ];
    Ok(snippets.map(|(client, text)| Snippet { client, text }).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_brokers_stay_one_word_of_a_command() {
        let brokers = "a:9092, b:9092; $(reboot)";
        let snippets = snippets(brokers, "videos", 5_000_000, 5_000_000);
        let commands: Vec<_> = snippets.iter().filter(|snippet| snippet.text.starts_with("kafka-")).collect();
        assert_eq!(commands.len(), 4);
        for command in commands {
            assert_eq!(shlex::split(&command.text).unwrap()[2], brokers);
        }
    }
}
