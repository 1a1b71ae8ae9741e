//! Translates a `client.properties` for Kafka's Java client, as providers supply it, to librdkafka's properties.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use crate::options::properties::Property;
use crate::options::sign_in::MSK_IAM;

/// The properties that only tune Java's own client, or configure the application or a broker. `*` stands for any text.
const IGNORED: &str = "
    *serializer *.class *.classes schema.registry.* basic.auth.* share.* security.providers auto.include.jmx.reporter
    metric.reporters metrics.* max.poll.records max.block.ms buffer.memory* default.api.timeout.ms compression.*.level
    exclude.internal.topics internal.throw.* internal.leave.* partitioner.* bootstrap.resolve.timeout.ms
    metadata.max.idle.ms metadata.cluster.check.enable socket.connection.setup.timeout.max.ms
    ssl.protocol ssl.enabled.protocols ssl.provider ssl.*manager.algorithm ssl.secure.random.implementation
    sasl.login.* sasl.kerberos.ticket.* sasl.oauthbearer.allow.* sasl.oauthbearer.clock.* sasl.oauthbearer.expected.*
    sasl.oauthbearer.jwks.* sasl.oauthbearer.*.claim.name sasl.oauthbearer.assertion.algorithm
    sasl.oauthbearer.assertion.claim.*";

/// The properties whose effect this command cannot have, unless they are empty or false. Each has the reason.
const REFUSED: [(&str, &str); 5] = [
    ("bootstrap.controllers", "this command needs brokers: set bootstrap.servers"),
    ("config.providers*", "placeholders are not filled in: put the values in the file, which may be a pipe"),
    ("sasl.oauthbearer.assertion.*", "only the grant with a client id and a secret is supported"),
    ("sasl.oauthbearer.header.urlencode", "the id and the secret are sent as they are: encode them in the file"),
    ("transaction.two.phase.commit.enable", "librdkafka has no two-phase commit"),
];

static IS_IGNORED: LazyLock<Regex> = LazyLock::new(|| pattern(IGNORED));
static PEM_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(-----BEGIN [^-]+-----)([A-Za-z0-9+/=\s]*)(-----END [^-]+-----)\s*").expect("the pattern is valid")
});
static JAAS_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#).expect("the pattern is valid")
});

const RENAMED: [(&str, &str); 7] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("max.request.size", "message.max.bytes"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];
const JAAS_OPTIONS: [(&str, &str); 5] = [
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
];

/// Returns whether only the Java client has this property, or this value for it.
pub fn is_own((name, value): &Property) -> bool {
    ["sasl.jaas.config", "ssl.keystore.type"].contains(&&**name)
        || name.starts_with("ssl.truststore.")
        || RENAMED.iter().any(|(java, _)| java == name)
        || IS_IGNORED.is_match(name)
        || refusal(name).is_some()
        || (name != "ssl.cipher.suites" && !value_for_librdkafka(name, value).is_ok_and(|ours| ours == *value))
}

pub fn translate(java: Vec<Property>) -> Result<Vec<Property>> {
    let mut properties = BTreeMap::from_iter(java);
    // To Java, an empty value is the default. Only this one turns something off.
    properties.retain(|name, value| !value.is_empty() || name == "ssl.endpoint.identification.algorithm");
    if let Some(jaas) = properties.remove("sasl.jaas.config") {
        properties.extend(login(&jaas)?);
    }
    if properties.values().any(|value| value.starts_with("software.amazon.msk.auth.iam")) {
        properties.insert("sasl.mechanism".into(), MSK_IAM.into());
    }
    key_stores(&mut properties)?;
    for (java, ours) in RENAMED {
        if let Some(value) = properties.remove(java) {
            properties.insert(ours.into(), value);
        }
    }
    let mut translated = Vec::new();
    for (name, value) in properties.into_iter().filter(|(name, _)| !IS_IGNORED.is_match(name)) {
        match refusal(&name) {
            Some(_) if value.eq_ignore_ascii_case("false") => {}
            Some(reason) => bail!("{name} is set, and {reason}"),
            None => translated.push((name.clone(), value_for_librdkafka(&name, &value)?)),
        }
    }
    Ok(translated)
}

fn refusal(name: &str) -> Option<&'static str> {
    let matches = |names: &str| names.strip_suffix('*').map_or(names == name, |start| name.starts_with(start));
    REFUSED.into_iter().find(|(names, _)| matches(names)).map(|(_, reason)| reason)
}

/// `name` is librdkafka's.
fn value_for_librdkafka(name: &str, value: &str) -> Result<String> {
    Ok(match (name, value) {
        ("ssl.endpoint.identification.algorithm", "") => "none".into(),
        ("auto.offset.reset", "none") => "error".into(),
        ("auto.offset.reset", _) if value.starts_with("by_duration") => {
            bail!("auto.offset.reset is a duration, which librdkafka lacks: use -o s@TIME")
        }
        ("socket.receive.buffer.bytes" | "socket.send.buffer.bytes" | "connections.max.idle.ms", "-1") => "0".into(),
        ("batch.size" | "retry.backoff.ms", "0") => "1".into(),
        ("partition.assignment.strategy", _) if value.contains("Assignor") => assignors(value)?,
        ("ssl.cipher.suites", _) if value.starts_with("TLS_") => {
            bail!("ssl.cipher.suites has Java's names: give OpenSSL's, such as ECDHE-RSA-AES256-GCM-SHA384")
        }
        ("ssl.ca.pem" | "ssl.certificate.pem" | "ssl.key.pem", _) => PEM_BLOCK.replace_all(value, in_lines).into(),
        _ => value.into(),
    })
}

/// Java reads a PEM block that has been joined into one line, and OpenSSL does not.
fn in_lines(block: &regex::Captures<'_>) -> String {
    let body = Vec::from_iter(block[2].chars().filter(|c| !c.is_whitespace()));
    let lines: String = body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])).collect();
    format!("{}\n{lines}{}\n", &block[1], &block[3])
}

fn assignors(classes: &str) -> Result<String> {
    const COOPERATIVE: &str = "cooperative-sticky";
    let name = |class: &str| match class.trim().rsplit('.').next() {
        Some("RangeAssignor") => Some("range"),
        Some("RoundRobinAssignor") => Some("roundrobin"),
        Some("CooperativeStickyAssignor") => Some(COOPERATIVE),
        _ => None,
    };
    let mut names = Vec::from_iter(classes.split(',').filter_map(name));
    // librdkafka refuses a mix of protocols, and Java rebalances eagerly with one.
    if names.len() > 1 {
        names.retain(|name| *name != COOPERATIVE);
    }
    ensure!(
        !names.is_empty(),
        "partition.assignment.strategy has none of librdkafka's: range, roundrobin, {COOPERATIVE}"
    );
    Ok(names.join(","))
}

fn pattern(names: &str) -> Regex {
    let names = Vec::from_iter(names.split_whitespace().map(|name| regex::escape(name).replace(r"\*", ".*")));
    Regex::new(&format!("^({})$", names.join("|"))).expect("the pattern is valid")
}

fn login(jaas: &str) -> Result<Vec<Property>> {
    match jaas.split_whitespace().next().and_then(|module| module.rsplit('.').next()) {
        Some("PlainLoginModule" | "ScramLoginModule" | "OAuthBearerLoginModule" | "IAMLoginModule") => {}
        Some("Krb5LoginModule") => bail!("sasl.jaas.config asks for Kerberos, which this command does not have"),
        _ => bail!("sasl.jaas.config names an unknown login module: use sasl.username and sasl.password"),
    }
    let option = |found: regex::Captures<'_>| {
        let Some((_, name)) = JAAS_OPTIONS.iter().find(|(option, _)| *option == &found[1]) else {
            let known = JAAS_OPTIONS.map(|(option, _)| option).join(", ");
            bail!("sasl.jaas.config has an option other than {known}. For MSK, set AWS_PROFILE in its place");
        };
        let quoted = found.get(2).map(|text| text.as_str().replace("\\\"", "\"").replace("\\\\", "\\"));
        let value = quoted.or_else(|| Some(found.get(3).or(found.get(4))?.as_str().into()));
        Ok(((*name).to_owned(), value.unwrap_or_default()))
    };
    JAAS_OPTION.captures_iter(jaas).map(option).collect()
}

/// librdkafka reads certificates as PEM, and a client's key as PEM or PKCS #12.
fn key_stores(properties: &mut BTreeMap<String, String>) -> Result<()> {
    let mut take_type = |name: &str| properties.remove(name).unwrap_or_default().to_ascii_uppercase();
    let trust_type = take_type("ssl.truststore.type");
    let key_type = take_type("ssl.keystore.type");
    properties.remove("ssl.truststore.password");
    match properties.remove("ssl.truststore.location") {
        Some(file) if trust_type == "PEM" => _ = properties.insert("ssl.ca.location".into(), file),
        Some(_) => bail!(
            "ssl.truststore.location is a JKS or PKCS12 file, which librdkafka cannot read. Export its certificates with \
             `keytool -list -rfc -keystore FILE > ca.pem`, and set ssl.ca.location=ca.pem in its place"
        ),
        None => {}
    }
    match properties.get("ssl.keystore.location").cloned() {
        Some(file) if key_type == "PEM" => {
            properties.remove("ssl.keystore.location");
            properties.extend(["ssl.key.location", "ssl.certificate.location"].map(|name| (name.into(), file.clone())));
        }
        Some(file) if key_type == "JKS" || file.to_ascii_lowercase().ends_with(".jks") => bail!(
            "ssl.keystore.location is a JKS file, which librdkafka cannot read. Convert it with \
             `keytool -importkeystore -srckeystore FILE -destkeystore client.p12 -deststoretype PKCS12`"
        ),
        _ => {}
    }
    Ok(())
}
