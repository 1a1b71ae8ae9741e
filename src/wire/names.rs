//! The names of topics, and of objects: `<topic>/<UTC date>/<last two hex digits of the id>/<UUIDv7>`.

use std::fmt;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use object_store::path::Path;
use uuid::{Uuid, Version};

use crate::{Error, ErrorKind, Result};

/// An erasure marker's name is its object's name plus this suffix.
pub(crate) const ERASED_SUFFIX: &str = ".erased";
pub(crate) const MAX_TOPIC_LEN: usize = 249;

/// A UUIDv7 that names one object, and records when its upload began.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId(Uuid);

impl ObjectId {
    pub(crate) fn new() -> Self {
        Self(Uuid::now_v7())
    }

    pub(crate) fn parse(file_name: impl AsRef<[u8]>) -> Option<Self> {
        Uuid::try_parse_ascii(file_name.as_ref())
            .ok()
            .filter(|id| id.get_version() == Some(Version::SortRand))
            .map(Self)
    }

    /// Returns the id in a path relative to a base, if the path is exactly what [`Self::path`] would produce.
    pub(crate) fn from_path(relative: &Path) -> Option<Self> {
        let id = Self::parse(relative.filename()?)?;
        (id.path(relative.parts().next()?.as_ref()).ok()? == *relative).then_some(id)
    }

    pub(crate) fn path(self, topic: &str) -> Result<Path> {
        Ok(self.path_in(topic_folder(topic)?))
    }

    /// Returns a path outside the pattern that cleanup collects, so that no version of it deletes the object.
    pub(crate) fn permanent_path(self, topic: &str) -> Result<Path> {
        let shard = format!("{:02x}", self.0.as_bytes()[15]);
        Ok(topic_folder(topic)?.join("permanent").join(shard).join(format!("{self}.bin")))
    }

    pub(crate) fn path_in(self, topic_folder: Path) -> Path {
        let shard = format!("{:02x}", self.0.as_bytes()[15]);
        topic_folder.join(self.day().to_string()).join(shard).join(self.to_string())
    }

    pub(crate) fn day(self) -> Day {
        Day(DateTime::<Utc>::from(self.created()).date_naive())
    }

    pub(crate) fn created(self) -> SystemTime {
        let millis = (self.0.as_u128() >> 80) as u64;
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
    }

    /// Fails if the upload began more than `max_upload_age` ago. Cleanup keeps an unreferenced object only for its
    /// grace period, which must be longer than this limit.
    pub(crate) fn require_fresh(self, max_upload_age: Duration) -> Result<()> {
        // This uses the wall clock because a monotonic clock stops while the machine is suspended.
        if self.created().elapsed().unwrap_or_default() <= max_upload_age {
            return Ok(());
        }
        let message = format!("its upload began more than `max_upload_age` ({max_upload_age:?}) ago");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A UTC date. Each has a folder in a topic's folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Day(NaiveDate);

impl Day {
    pub(crate) fn parse(folder_name: &str) -> Option<Self> {
        folder_name.parse().ok().map(Self).filter(|day| day.to_string() == folder_name)
    }

    pub(crate) fn end(self) -> SystemTime {
        SystemTime::from(self.0.and_time(NaiveTime::MIN).and_utc()) + Duration::from_secs(24 * 60 * 60)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns the topic for which an object was offloaded, permanently or not. The path is relative to the base.
pub(crate) fn topic_of_payload(relative: &Path) -> Option<&str> {
    let (topic, _) = relative.as_ref().split_once('/')?;
    let id = ObjectId::parse(relative.filename()?.trim_end_matches(".bin"))?;
    [id.path(topic).ok()?, id.permanent_path(topic).ok()?].contains(relative).then_some(topic)
}

/// Returns whether cleanup could delete this object. Any folder may be some store's base, so only the name decides.
pub(crate) fn is_collectable(path: &Path) -> bool {
    let parts: Vec<_> = path.parts().collect();
    ObjectId::from_path(&parts[parts.len().saturating_sub(4)..].iter().cloned().collect()).is_some()
}

/// Checks a topic name against Kafka's own rule. A legal name is also safe in a C string, a path and a printed command.
pub(crate) fn check_topic_name(topic: &str) -> Result<()> {
    let legal = topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if legal && topic.len() <= MAX_TOPIC_LEN && !matches!(topic, "" | "." | "..") {
        return Ok(());
    }
    let rule = "1 to 249 ASCII letters, digits, dots, hyphens and underscores";
    Err(Error::invalid(format!("{topic:?} is not a topic name: Kafka allows {rule}")))
}

/// Returns a topic's folder. Kafka's rule for topic names ensures that it is a single, safe path segment.
pub(crate) fn topic_folder(topic: &str) -> Result<Path> {
    check_topic_name(topic)?;
    Ok(Path::from(topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "videos/2026-12-25/9f/01a2abc2-cc80-7a52-8f3d-52d1c0a4be9f";

    #[test]
    fn a_name_follows_from_its_topic_and_id() {
        let id = ObjectId::from_path(&NAME.into()).unwrap();
        assert_eq!(id.path("videos").unwrap().as_ref(), NAME);
    }

    #[test]
    fn a_near_miss_is_not_our_name() {
        let near =
            [("12-25", "12-24"), ("/9f/", "/9e/"), ("-7a52", "-4a52"), ("videos/", "a/b/"), ("01a2abc2", "01A2ABC2")];
        for (from, to) in near {
            assert_eq!(ObjectId::from_path(&NAME.replace(from, to).into()), None, "{to}");
        }
    }

    #[test]
    fn a_topic_cannot_leave_its_folder() {
        for topic in ["", "..", "a/b", "a\0", &"x".repeat(250)] {
            assert!(topic_folder(topic).is_err(), "{topic:?}");
        }
    }
}
