//! The options that several commands share.

mod aws_role;
pub mod format;
mod java_client;
pub mod kafka;
pub mod properties;
pub mod range;
pub mod sign_in;
pub mod store;
pub mod tls;
pub mod topics;

use anyhow::{Context, Result};

/// Reads `0:1234`.
pub fn partition_and_offset(text: &str) -> Result<(i32, i64)> {
    let (partition, offset) = text.split_once(':').context("expected PARTITION:OFFSET, as in 0:1234")?;
    Ok((partition.trim().parse::<u32>()?.try_into()?, offset.trim().parse::<u64>()?.try_into()?))
}
