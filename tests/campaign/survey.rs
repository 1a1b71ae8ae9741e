//! Looking at the servers with plain clients, so that the checker does not depend on the code that it checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::time::{sleep, timeout};

use crate::history::{At, Id, Log, Objects, object_name};
use crate::servers::{disk, hdfs, kafka, s3};
use crate::spec::Spec;
use crate::topics::{Topic, UNCLEAN_REPLICAS};

const PAUSE: Duration = Duration::from_millis(300);

/// A topic's records, and the objects that they name.
#[derive(Default)]
pub struct Scan {
    pub log: Log,
    /// By their URLs.
    objects: BTreeMap<String, (Topic, Id)>,
}

/// It tries until the topic exists.
pub async fn create_topic(spec: &Spec, topic: Topic) {
    let name = spec.topic(topic);
    let [one, other] = UNCLEAN_REPLICAS.map(|index| index as i32 + 1);
    let pairs: [&[i32]; 2] = [&[one, other], &[other, one]];
    let replication = match topic {
        Topic::Unclean => TopicReplication::Variable(&pairs),
        _ => TopicReplication::Fixed(3),
    };
    let new = NewTopic { config: topic.settings().into(), ..NewTopic::new(&name, topic.partitions(), replication) };
    let admin: AdminClient<_> = kafka::direct().create().unwrap();
    let create = async || admin.create_topics([&new], &admin_options()).await.map(|mut all| all.remove(0));
    while !matches!(create().await, Ok(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)))) {
        sleep(PAUSE).await;
    }
}

/// It tries until the topic is gone.
pub async fn delete_topic(spec: &Spec, topic: Topic) {
    let name = spec.topic(topic);
    let admin: AdminClient<_> = kafka::direct().create().unwrap();
    let delete = async || admin.delete_topics(&[&name], &admin_options()).await.map(|mut all| all.remove(0));
    while !matches!(delete().await, Ok(Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition)))) {
        sleep(PAUSE).await;
    }
}

/// `None` if the log changed under the scan, or a partition did not answer.
pub async fn try_scan(spec: &Spec, topic: Topic, isolation: &str) -> Option<Scan> {
    let mut config = kafka::direct();
    config.set("group.id", "survey").set("enable.auto.commit", "false").set("auto.offset.reset", "error");
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").set("isolation.level", isolation);
    let consumer: StreamConsumer = config.create().unwrap();
    consumer.assign(&partitions(spec, topic, Offset::Beginning)).unwrap();
    let mut scan = Scan::default();
    let mut ended = BTreeSet::new();
    while ended.len() < topic.partitions() as usize {
        match timeout(Duration::from_secs(5), consumer.recv()).await.ok()? {
            Ok(message) => scan.add(topic, &message),
            Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
            Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)) => {}
            Err(_) => return None,
        }
    }
    Some(scan)
}

pub async fn logs(spec: &Spec) -> BTreeMap<Topic, Log> {
    let scan = async |topic: Topic| (topic, scan(spec, topic, "read_committed").await.log);
    futures::future::join_all(Topic::ALL.map(scan)).await.into_iter().collect()
}

pub async fn objects(spec: &Spec) -> Objects {
    let scans = futures::future::join_all(Topic::ALL.map(|topic| scan(spec, topic, "read_uncommitted"))).await;
    let s3 = AmazonS3Builder::new().with_endpoint(s3::DIRECT).with_allow_http(true).with_bucket_name(s3::BUCKET);
    let s3 = s3.with_access_key_id(s3::KEY).with_secret_access_key(s3::SECRET).build().unwrap();
    let disk = LocalFileSystem::new_with_prefix(disk::folder()).unwrap();
    let mut objects = Objects::default();
    for client in [&s3 as &dyn ObjectStore, &hdfs::client(), &disk] {
        let files: Vec<_> = client.list(Some(&spec.name.as_str().into())).try_collect().await.unwrap();
        for name in files.iter().map(|file| object_name(file.location.as_ref())) {
            if let Some(object) = name.strip_suffix(".erased") {
                objects.erased.insert(object.to_owned());
            } else if uuid::Uuid::try_parse(&name).is_ok() {
                objects.stored.insert(name);
            }
        }
    }
    for (uri, record) in scans.into_iter().flat_map(|scan| scan.objects) {
        let name = object_name(&uri);
        // SeaweedFS can leave objects out of a listing while it removes empty folders.
        if let Some(key) = uri.strip_prefix(&format!("s3://{}/", s3::BUCKET))
            && !objects.stored.contains(&name)
            && s3.head(&key.into()).await.is_ok()
        {
            eprintln!("  the listing left out {uri}");
            objects.stored.insert(name.clone());
        }
        objects.referenced.insert(name, record);
    }
    objects
}

pub fn partitions(spec: &Spec, topic: Topic, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(&spec.topic(topic), 0, topic.partitions() - 1);
    list.set_all_offsets(offset).unwrap();
    list
}

impl Scan {
    fn add(&mut self, topic: Topic, message: &impl Message) {
        let id = Id::in_header(message.headers(), "id").unwrap();
        self.log.insert(At(message.partition(), message.offset()), id);
        if message.headers().is_some_and(|headers| headers.iter().any(|header| header.key == "claim-check")) {
            let reference: serde_json::Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            self.objects.insert(reference["uri"].as_str().unwrap().to_owned(), (topic, id));
        }
    }
}

async fn scan(spec: &Spec, topic: Topic, isolation: &str) -> Scan {
    loop {
        match try_scan(spec, topic, isolation).await {
            Some(scan) => return scan,
            None => sleep(PAUSE).await,
        }
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(Duration::from_secs(5))).operation_timeout(Some(Duration::from_secs(4)))
}
