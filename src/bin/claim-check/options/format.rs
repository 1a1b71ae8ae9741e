//! The options that choose a record format.

use clap::{Args, ValueEnum};
use kafka_claim_check::Bakdata;

use crate::Usage;

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub struct FormatArgs {
    /// The record format to read or write
    #[arg(long, default_value = "claim-check", ignore_case = true)]
    format: RecordFormat,

    /// The settings that the Java serde has enabled, for --format bakdata
    #[arg(long, value_name = "SETTING", value_delimiter = ',', ignore_case = true)]
    bakdata: Vec<Setting>,
}

#[derive(Clone, Copy, ValueEnum)]
enum RecordFormat {
    /// This tool's own format
    ClaimCheck,
    /// The format of bakdata's kafka-large-message-serde for Java
    Bakdata,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Setting {
    /// large.message.use.headers
    UseHeaders,
    /// large.message.accept.no.headers
    AcceptNoHeaders,
    /// Keys go through the serde too
    Keys,
}

impl FormatArgs {
    pub fn bakdata(&self) -> Result<Option<Bakdata>, Usage> {
        let on = |setting| self.bakdata.contains(&setting);
        match self.format {
            RecordFormat::ClaimCheck if self.bakdata.is_empty() => Ok(None),
            RecordFormat::ClaimCheck => Err(Usage("--bakdata needs --format bakdata")),
            RecordFormat::Bakdata => Ok(Some(
                Bakdata::default()
                    .use_headers(on(Setting::UseHeaders))
                    .accept_no_headers(on(Setting::AcceptNoHeaders))
                    .keys(on(Setting::Keys)),
            )),
        }
    }
}
