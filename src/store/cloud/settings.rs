//! A cloud client's settings: the caller's options, and what the environment adds to them.

use std::str::FromStr;

use object_store::ClientOptions;
use url::Url;

use crate::{Error, Result};

/// Lists the alternative ways to configure each thing, such as the endpoint or the credentials. Each way is a list of
/// setting names.
pub(super) type Alternatives = &'static [&'static [&'static [&'static str]]];

/// Settings from the environment and from options. If a key occurs twice, the later value wins.
pub(super) struct Settings<K> {
    variables: Vec<(K, String)>,
    options: Vec<(K, String)>,
}

impl<K: FromStr + AsRef<str>> Settings<K> {
    /// Merges the options with the environment. An option overrides the variable of the same name, and any variable
    /// that configures the same thing in an alternative way.
    ///
    /// An unknown option is an error. An unknown variable is ignored.
    pub(super) fn read(prefix: &str, options: &[(String, String)], alternatives: Alternatives) -> Result<Self> {
        let key = |name: &str| name.trim().to_ascii_lowercase().parse::<K>().ok();
        let known = |(name, value): &(String, String)| match key(name) {
            Some(key) => checked(key, value),
            None => Err(Error::invalid(format!("unknown store option {name:?}"))),
        };
        let given = options.iter().map(known).collect::<Result<Vec<_>>>()?;
        let is_overridden = |variable: &K| {
            let overrides = |(option, value): &(K, String)| {
                let option = option.as_ref();
                let variable = variable.as_ref();
                option == variable
                    || (!value.eq_ignore_ascii_case("false") && are_alternatives(option, variable, alternatives))
            };
            given.iter().any(overrides)
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = key(name.to_str().filter(|name| name.starts_with(prefix))?).filter(|key| !is_overridden(key))?;
            Some(checked(key, value.to_str().filter(|value| !value.trim().is_empty())?))
        });
        Ok(Self { variables: variables.collect::<Result<_>>()?, options: given })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(K, String)> {
        self.variables.iter().chain(&self.options)
    }

    #[cfg(feature = "s3")]
    pub(super) fn is_option(&self, key: &K) -> bool {
        self.options.iter().any(|(option, _)| option.as_ref() == key.as_ref())
    }

    pub(super) fn client_options(&self) -> ClientOptions {
        let asks_for_http = |(key, value): &(K, String)| is_endpoint(key.as_ref()) && value.starts_with("http://");
        ClientOptions::new()
            // The default timeout would end slow but healthy transfers. This crate's timeouts detect stalls instead.
            .with_timeout_disabled()
            // Without a type, SeaweedFS stores a PUT that was abandoned after its headers as an empty object.
            .with_default_content_type("application/octet-stream")
            .with_allow_http(self.iter().any(asks_for_http))
    }
}

fn are_alternatives(option: &str, variable: &str, alternatives: Alternatives) -> bool {
    alternatives.iter().any(|ways| {
        let way_of = |name| ways.iter().position(|way| way.contains(&name));
        way_of(option).zip(way_of(variable)).is_some_and(|(option, variable)| option != variable)
    }) || (variable == "aws_session_token" && ["aws_access_key_id", "aws_secret_access_key"].contains(&option))
}

/// Validates a setting. object_store puts these values into requests unchecked, and panics on an invalid one.
fn checked<K: AsRef<str>>(key: K, value: &str) -> Result<(K, String)> {
    let name = key.as_ref();
    let value = value.trim();
    let is_server = |url: Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
    if is_endpoint(name) && !(is_one_word && Url::parse(value).is_ok_and(is_server)) {
        return Err(Error::invalid(format!("{name} must be an http:// or https:// URL without a password")));
    }
    if ["access_key_id", "token", "region"].iter().any(|end| name.ends_with(end)) && !is_one_word {
        return Err(Error::invalid(format!("{name} holds white space, or a character that is not ASCII")));
    }
    Ok((key, value.to_owned()))
}

fn is_endpoint(name: &str) -> bool {
    (name.contains("endpoint") && !name.contains("_use_")) || name.ends_with("base_url")
}
