//! A cloud client's settings: the caller's options, and what the environment adds to them.

use std::str::FromStr;

use object_store::ClientOptions;
use url::Url;

use crate::{Error, Result};

/// Lists the alternative ways to configure each thing, such as the endpoint or the credentials. Each way is a list of
/// setting names.
pub(super) type Alternatives = &'static [&'static [&'static [&'static str]]];

/// Settings from the environment and from options. If a key occurs twice, the later value wins.
pub(super) struct ClientSettings<K> {
    variables: Vec<(K, String)>,
    options: Vec<(K, String)>,
}

impl<K: FromStr + AsRef<str>> ClientSettings<K> {
    /// Merges the options with the environment. An option overrides the variable of the same name, and any variable
    /// that configures the same thing in an alternative way.
    ///
    /// An unknown option is an error. A variable is ignored if it is unknown, or if its name fails `is_read`.
    pub(super) fn read(
        is_read: impl Fn(&str) -> bool,
        options: &[(String, String)],
        alternatives: Alternatives,
    ) -> Result<Self> {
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
            let key = key(name.to_str().filter(|name| is_read(name))?).filter(|key| !is_overridden(key))?;
            Some(checked(key, value.to_str().filter(|value| !value.trim().is_empty())?))
        });
        Ok(Self { variables: variables.collect::<Result<_>>()?, options: given })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(K, String)> {
        self.variables.iter().chain(&self.options)
    }

    #[cfg(any(feature = "s3", feature = "gcs"))]
    pub(super) fn get(&self, key: &K) -> Option<&str> {
        self.iter().filter(|(name, _)| name.as_ref() == key.as_ref()).map(|(_, value)| &**value).last()
    }

    #[cfg(any(feature = "s3", feature = "gcs"))]
    pub(super) fn has_any(&self, keys: &[K]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    /// Adds a setting that neither an option nor a variable has given.
    #[cfg(feature = "s3")]
    pub(super) fn add(&mut self, key: K, value: &str) -> Result<()> {
        self.variables.push(checked(key, value)?);
        Ok(())
    }

    pub(super) fn skips_signatures(&self) -> bool {
        let switch = self.iter().filter(|(key, _)| key.as_ref().ends_with("_skip_signature")).last();
        switch.is_some_and(|(_, value)| ["true", "1", "on", "yes", "y"].contains(&&*value.to_ascii_lowercase()))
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

/// Reads a variable that is none of object_store's settings. An empty one counts as unset.
#[cfg(any(feature = "s3", feature = "gcs"))]
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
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
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
    if is_endpoint(name) && !(is_one_word && is_server(value)) {
        return Err(Error::invalid(format!("{name} must be an http:// or https:// URL without a password")));
    }
    if ["access_key_id", "token", "region"].iter().any(|end| name.ends_with(end)) && !is_one_word {
        return Err(Error::invalid(format!("{name} holds white space, or a character that is not ASCII")));
    }
    Ok((key, value.to_owned()))
}

pub(super) fn is_server(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none())
}

fn is_endpoint(name: &str) -> bool {
    (name.contains("endpoint") && !name.contains("_use_")) || name.ends_with("base_url")
}
