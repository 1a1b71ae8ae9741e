//! The wire format: golden fixtures, and readers that know only `docs/format.md`.

use std::path::{Path, PathBuf};

use kafka_claim_check::{ErrorKind, PayloadStore, Reference};

use crate::support::deadline;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1")
}

fn golden(name: &str) -> String {
    std::fs::read_to_string(fixtures().join(format!("{name}.json"))).unwrap()
}

/// A reference as it is written today. The field is optional, and older fixtures lack it.
pub fn with_type(reference: &str) -> String {
    reference.replace('}', r#","type":"claim-check"}"#)
}

/// Released data: these files never change.
#[tokio::test]
async fn version_1_still_opens_and_is_written_the_same() {
    deadline(async {
        let store = PayloadStore::builder(fixtures().join("store").to_str().unwrap())
            .known_as("s3://bucket/prefix")
            .build()
            .unwrap();
        let (zstd, age) = (cfg!(feature = "zstd"), cfg!(feature = "encryption"));
        for (name, readable) in [
            ("blake3", true),
            ("sha256", true),
            ("existing", true),
            ("zstd", zstd),
            ("age", age),
            ("zstd-age", zstd && age),
        ] {
            let reference = Reference::parse(golden(name).as_bytes()).unwrap();
            assert_eq!(reference.to_json(), with_type(golden(name).trim_end()));
            match store.fetch(&reference).await {
                Ok(bytes) => assert_eq!((bytes, readable), ("Too large for Kafka.\n".repeat(20).into(), true)),
                Err(error) => assert!(!readable && error.to_string().contains("Cargo feature"), "{name}: {error}"),
            }
        }
    })
    .await;
}

#[test]
fn another_writers_habits_make_no_difference() {
    let clean = Reference::parse(golden("sha256").as_bytes()).unwrap();
    let (uri, checksum) = (clean.uri().replace('/', "\\/"), clean.checksum().to_uppercase());
    let foreign = format!(
        "\u{feff}{{\r\n \"checksum\": \"{checksum}\",\r\n \"added\": {{\"later\": [1]}}, \"encoding\": null, \"key\": null,\
         \"size\": 420, \"uri\": \"{uri}\", \"v\": 1\r\n}}\r\n"
    );
    assert_eq!(Reference::parse(foreign.as_bytes()).unwrap(), clean);
}

#[test]
fn a_bad_reference_names_its_fault_and_never_its_key() {
    let good = golden("zstd-age");
    assert!(!format!("{:?}", Reference::parse(good.as_bytes()).unwrap()).contains("AGE-SECRET"));
    for (from, to, kind, fault) in [
        ("\"v\":1", "\"v\":2", ErrorKind::Unsupported, "upgrade"),
        ("\"v\":1", "\"v\":\"AGE-SECRET\"", ErrorKind::Malformed, "`v`"),
        ("\"size\":", "\"size\":-", ErrorKind::Malformed, "`size`"),
        ("stored_size", "stored", ErrorKind::Malformed, "`stored_size`"),
        ("\"key\"", "\"k\"", ErrorKind::Malformed, "`key`"),
        ("s3://", "", ErrorKind::Malformed, "absolute URL"),
        ("s3://", "s3://me:AGE-SECRET@", ErrorKind::Malformed, "credentials"),
        ("blake3:", "blake3:0", ErrorKind::Malformed, "64 hex"),
        ("blake3:", "md5:", ErrorKind::Unsupported, "checksum"),
        ("\"zstd\"", "\"lz4\"", ErrorKind::Unsupported, "encoding"),
        ("}", "", ErrorKind::Malformed, "JSON"),
        ("{", &" ".repeat(1 << 20), ErrorKind::Malformed, "at most"),
    ] {
        let error = Reference::parse(good.replace(from, to).as_bytes()).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(fault) && !format!("{error:?}").contains("AGE-SECRET"),
            "{error:?}"
        );
    }
}

/// Nothing of the crate is on the reading side: a plain consumer, a JSON parser, curl and sha256.
#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs Kafka, S3 and curl"]
async fn a_plain_consumer_and_a_stock_s3_client_get_the_payload() {
    use rdkafka::Message;
    use sha2::Digest;

    use crate::support::clients::header_list;
    use crate::support::kafka::Topic;
    use crate::support::stores::Place;
    use crate::support::{MIB, output_of, payload};

    deadline(async {
        let (topic, place) = (Topic::real(1, &[]).await, Place::s3());
        topic
            .fill(
                &place.builder().checksum(kafka_claim_check::ChecksumAlgorithm::Sha256).build().unwrap(),
                0,
                [9 * MIB],
            )
            .await;

        let record = topic.raw_records().await.remove(0);
        assert_eq!(header_list(record.headers()), [("claim-check".into(), Some(b"1".into()))]);
        let reference: serde_json::Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
        let url = reference["uri"].as_str().unwrap().replace("s3://", "http://127.0.0.1:8333/");
        let curl = ["-fsS", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "claim-check:claim-check-secret", &url];
        let bytes = output_of(tokio::process::Command::new("curl").args(curl)).await;

        assert!(bytes == payload(9 << 20, 9 * MIB));
        let checksum = format!("sha256:{}", hex::encode(sha2::Sha256::digest(&bytes)));
        assert_eq!(
            reference,
            serde_json::json!({"v": 1, "uri": reference["uri"], "size": bytes.len(), "checksum": checksum, "type": "claim-check"})
        );
    })
    .await;
}
