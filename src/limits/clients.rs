//! The size settings of librdkafka's producer and consumer.

use rdkafka::ClientConfig;

use super::report::{Setting, Source};
use super::size::{ENVELOPE, Size};
use crate::kafka::properties;
use crate::{Error, Result};

const PARTITION_FETCH: &str = "max.partition.fetch.bytes";
const PARTITION_FETCH_ALIAS: &str = "fetch.message.max.bytes";

/// Raises a producer's limits so that it can send records of `size` bytes. It lowers no setting.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a property that librdkafka refuses, or a size of about 1 GB or more.
pub fn size_producer(config: &mut ClientConfig, size: usize) -> Result<()> {
    let producer = Producer::read(config)?;
    let limit = Size::new(size).limit()?;
    raise(config, producer.limit, limit);
    raise(config, producer.queue_kib, limit.div_ceil(1024));
    Ok(())
}

/// Raises a consumer's limits so that it fetches records of `size` bytes at full speed. It lowers no setting.
///
/// If one configuration serves both clients, call [`size_producer`] first.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput), as for [`size_producer`].
pub fn size_consumer(config: &mut ClientConfig, size: usize) -> Result<()> {
    let consumer = Consumer::read(config)?;
    let limit = Size::new(size).limit()?;
    if consumer.partition_fetch.value < limit {
        // If both names of a setting are present, either may win, so the alias is removed.
        config.remove(PARTITION_FETCH_ALIAS).set(PARTITION_FETCH, limit.to_string());
    }
    let fetch = consumer.fetch.value.max(consumer.request).max(limit);
    raise(config, consumer.fetch, fetch);
    raise(config, consumer.receive, fetch + ENVELOPE);
    Ok(())
}

pub(super) struct Producer {
    pub(super) limit: Setting,
    pub(super) batch: Setting,
    pub(super) queue_kib: Setting,
}

pub(super) struct Consumer {
    /// `message.max.bytes`, which on a consumer is only a floor for `fetch`.
    pub(super) request: usize,
    pub(super) partition_fetch: Setting,
    pub(super) fetch: Setting,
    pub(super) receive: Setting,
}

impl Producer {
    pub(super) fn read(config: &ClientConfig) -> Result<Self> {
        Ok(Self {
            limit: read(config, "message.max.bytes")?,
            batch: read(config, "batch.size")?,
            queue_kib: read(config, "queue.buffering.max.kbytes")?,
        })
    }
}

impl Consumer {
    /// Reads the effective values, including those that librdkafka derives when the consumer starts.
    pub(super) fn read(config: &ClientConfig) -> Result<Self> {
        let request = read(config, "message.max.bytes")?.value;
        let queue = read(config, "queued.max.messages.kbytes")?.value * 1024;
        let fetch = derive(read(config, "fetch.max.bytes")?, |default| default.min(queue).max(request));
        let receive = derive(read(config, "receive.message.max.bytes")?, |default| default.max(fetch.value + ENVELOPE));
        let name = if config.get(PARTITION_FETCH_ALIAS).is_some() { PARTITION_FETCH_ALIAS } else { PARTITION_FETCH };
        Ok(Self { request, partition_fetch: read(config, name)?, fetch, receive })
    }
}

fn read(config: &ClientConfig, name: &'static str) -> Result<Setting> {
    let value = properties::parse(config)?.get(name).ok().and_then(|value| value.parse().ok());
    let value = value.ok_or_else(|| Error::invalid(format!("cannot read the Kafka client's setting {name}")))?;
    let source = if config.get(name).is_some() { Source::ClientProperties } else { Source::Default };
    Ok(Setting { name, value, source })
}

fn derive(setting: Setting, from_default: impl FnOnce(usize) -> usize) -> Setting {
    if setting.source == Source::Default { Setting { value: from_default(setting.value), ..setting } } else { setting }
}

fn raise(config: &mut ClientConfig, setting: Setting, needed: usize) {
    if setting.value < needed {
        config.set(setting.name, needed.to_string());
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::consumer::{BaseConsumer, Consumer as _};

    use super::*;
    use crate::kafka::config::effective;

    fn config(settings: &[(&str, usize)]) -> ClientConfig {
        settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn derived_values_are_those_of_a_live_consumer() {
        for settings in [
            &[][..],
            &[("message.max.bytes", 200_000_000)],
            &[("queued.max.messages.kbytes", 2000)],
            &[("queued.max.messages.kbytes", 1)],
            &[("fetch.max.bytes", 150_000_000)],
        ] {
            let read = Consumer::read(&config(settings)).unwrap();
            let live: BaseConsumer = config(settings).create().unwrap();
            assert_eq!(read.fetch.value, effective::<usize>(live.client(), c"fetch.max.bytes").unwrap());
            assert_eq!(read.receive.value, effective::<usize>(live.client(), c"receive.message.max.bytes").unwrap());
        }
    }

    #[test]
    fn sizing_lowers_nothing() {
        let generous = config(&[("message.max.bytes", 20_000_000), (PARTITION_FETCH_ALIAS, 30_000_000)]);
        let mut sized = generous.clone();
        size_producer(&mut sized, 5_000_000).unwrap();
        size_consumer(&mut sized, 5_000_000).unwrap();
        assert_eq!(sized.config_map(), generous.config_map());
    }

    #[test]
    fn a_tight_consumer_still_starts_once_sized() {
        let mut sized = config(&[
            ("message.max.bytes", 9_000_000),
            (PARTITION_FETCH_ALIAS, 1000),
            ("fetch.max.bytes", 1_000_000),
            ("receive.message.max.bytes", 2_000_000),
        ]);
        size_consumer(&mut sized, 5_000_000).unwrap();
        let live: BaseConsumer = sized.create().unwrap();
        assert!(effective::<usize>(live.client(), c"fetch.message.max.bytes").unwrap() > 5_000_000);
    }
}
