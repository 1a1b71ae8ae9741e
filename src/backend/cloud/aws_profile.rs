//! The profile in the AWS files, and the server and region that it chooses. The rules are those of the AWS CLI.

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::property::PropertiesKey;
use futures::FutureExt;
use object_store::aws::AmazonS3ConfigKey as Key;

use super::in_one_line;
use super::settings::{ClientSettings, variable};

use crate::{Error, Result};

/// The selected profile. It has no properties if the files lack it.
#[derive(Default)]
pub(super) struct Profile {
    files: ProfileSet,
    /// Whether the user has asked for this profile, by its name or by leaving the choice of the server to it.
    pub(super) is_chosen: bool,
}

impl Profile {
    pub(super) fn read() -> Result<Self> {
        let named = name_in_environment();
        let (files, environment, locations) = Default::default();
        // The SDK's call is async, but never waits.
        let loaded = aws_config::profile::load(&files, &environment, &locations, Some(name().into())).now_or_never();
        let files = loaded.transpose().map_err(|error| Error::invalid(in_one_line(&error)))?.unwrap_or_default();
        let profile = Self { files, is_chosen: named.is_some() };
        match named {
            // For an unknown profile, the SDK would silently fall back to the instance's role.
            Some((variable, name)) if !profile.exists() => {
                Err(Error::invalid(format!("{variable} is {name:?}, and the AWS files lack that profile")))
            }
            _ => Ok(profile),
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.files.get_profile(self.name()).is_some()
    }

    pub(super) fn name(&self) -> &str {
        self.files.selected_profile()
    }

    /// Returns a setting from its variable, or else from the profile.
    fn setting(&self, name: &str) -> Option<String> {
        variable(&format!("AWS_{}", name.to_ascii_uppercase())).or_else(|| self.get(name).map(Into::into))
    }

    fn is_on(&self, switch: &str) -> bool {
        self.setting(switch).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn ignores_endpoints(&self) -> bool {
        self.is_on("ignore_configured_endpoint_urls")
    }

    /// Adds what the options and the environment have left open.
    pub(super) fn complete(&mut self, settings: &mut ClientSettings<Key>) -> Result<()> {
        if !settings.has_any(&[Key::Region, Key::DefaultRegion])
            && let Some(region) = self.get("region")
        {
            settings.add(Key::Region, region).map_err(|error| error.context(self.bad("`region`")))?;
        }
        if !settings.has_any(&[Key::MetadataEndpoint])
            && let Some(url) = self.setting("ec2_metadata_service_endpoint")
        {
            settings.add(Key::MetadataEndpoint, url.trim_end_matches('/'))?;
        }
        if settings.has_any(&[Key::Endpoint, Key::S3Endpoint]) {
            return Ok(());
        }
        if let Some((line, url)) = self.endpoint()? {
            settings.add(Key::Endpoint, url).map_err(|error| error.context(self.bad(&line)))?;
            self.is_chosen = true;
        } else if self.is_on("use_fips_endpoint") {
            return Err(Error::invalid(
                "use_fips_endpoint and AWS_USE_FIPS_ENDPOINT are not supported: give the FIPS address as `endpoint`",
            ));
        }
        Ok(())
    }

    /// Returns the line that gives S3's endpoint, and its URL.
    fn endpoint(&self) -> Result<Option<(String, &str)>> {
        if self.ignores_endpoints() {
            return Ok(None);
        }
        if let Some(section) = self.get("services")
            && let Some(url) = self.endpoint_in_services(section)?
        {
            return Ok(Some((format!("`endpoint_url` in [services {section}]"), url)));
        }
        match self.get("endpoint_url") {
            Some(url) => Ok(Some(("`endpoint_url`".into(), url))),
            // Only a plugin of the AWS CLI reads this form, and ignoring it would send the requests to AWS.
            None if self.get("s3").is_some_and(|lines| lines.contains("endpoint_url")) => {
                let line = self.bad("`endpoint_url` under `s3 =`");
                Err(Error::invalid(format!("{line}: move it to a [services] section")))
            }
            None => Ok(None),
        }
    }

    fn endpoint_in_services(&self, section: &str) -> Result<Option<&str>> {
        let sections = self.files.other_sections();
        // The SDK has no other way to list the sections.
        if !format!("{sections:?}").contains(&format!("section_name: {section:?}")) {
            let line = self.bad(&format!("`services = {section}`"));
            return Err(Error::invalid(format!("{line}: there is no such section with indented settings")));
        }
        let key = PropertiesKey::builder().section_key("services").section_name(section);
        let key = key.property_name("s3").sub_property_name("endpoint_url").build().map_err(Error::invalid)?;
        Ok(sections.get(&key).map(String::as_str).filter(|url| !url.is_empty()))
    }

    fn get(&self, property: &str) -> Option<&str> {
        self.files.get(property).filter(|value| !value.is_empty())
    }

    fn bad(&self, line: &str) -> String {
        format!("the AWS profile {:?} has a bad {line}", self.name())
    }
}

fn name() -> String {
    name_in_environment().map_or_else(|| "default".into(), |(_, name)| name)
}

/// Returns the variable that names a profile, and that name.
fn name_in_environment() -> Option<(&'static str, String)> {
    ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].into_iter().find_map(|name| Some((name, variable(name)?)))
}
