//! `rprof devices`: the machine's CPUs, GPUs and other accelerators.

use super::{say, width};
use crate::devices::device::Type;
use crate::devices::survey::Survey;
use crate::report::devices::Listing;
use crate::report::text::plain;
use anyhow::Result;
use std::io::{Write, stdout};
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rprof devices --type gpu
  rprof devices --format json | jq .counts.gpu")]
pub struct Devices {
    /// List only these
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    kind: Option<Type>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Form,
    /// How long the vendors' libraries may take to answer
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    /// Fits the terminal
    Text,
    /// All that is known
    Json,
    /// A row for each device and sub-device
    Csv,
}

pub fn run(Devices { kind, format, timeout }: Devices) -> Result<()> {
    let survey = Survey::take(timeout);
    let listing = Listing { survey: &survey, only: kind };
    match format {
        Form::Text => writeln!(stdout(), "{}", listing.text(width(stdout())).join("\n"))?,
        Form::Json => writeln!(stdout(), "{}", listing.json()?)?,
        Form::Csv => listing.write_csv(stdout())?,
    }
    survey.problems.iter().for_each(|problem| say(&format!("rprof: {}\n", plain(problem))));
    Ok(())
}
