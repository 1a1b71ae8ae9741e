//! Translates a `client.properties` for Kafka's Java client, as providers supply it, to librdkafka's properties.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;

use crate::properties::Property;
use crate::sign_in::MSK_IAM;

/// Matches the properties that configure a Java application and do not affect the connection.
static IGNORED: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"^((key|value)\.(de)?serializer|.*\.class(es)?|schema\.registry\..*|basic\.auth\..*|max\.poll\.records|max\.block\.ms|buffer\.memory|ssl\.(enabled\.)?protocols?)$";
    Regex::new(names).expect("the pattern is valid")
});
static JAAS_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#).expect("the pattern is valid")
});

const RENAMED: [(&str, &str); 4] = [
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

/// Whether only the Java client has a property of this name.
pub fn is_own_name(name: &str) -> bool {
    ["sasl.jaas.config", "ssl.keystore.type"].contains(&name)
        || name.starts_with("ssl.truststore.")
        || RENAMED.iter().any(|(java, _)| *java == name)
        || IGNORED.is_match(name)
}

pub fn translate(java: Vec<Property>) -> Result<Vec<Property>> {
    let mut properties = BTreeMap::from_iter(java);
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
    if let Some(check) = properties.get_mut("ssl.endpoint.identification.algorithm").filter(|check| check.is_empty()) {
        *check = "none".into();
    }
    Ok(properties.into_iter().filter(|(name, _)| !IGNORED.is_match(name)).collect())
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
