//! `claim-check completions`

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  source <(claim-check completions bash)
  claim-check completions fish > ~/.config/fish/completions/claim-check.fish";

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        // clap panics if it writes to a closed pipe, so it writes to a buffer.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "claim-check", &mut script);
        output.write(&script).await?;
        Ok(ExitCode::SUCCESS)
    }
}
