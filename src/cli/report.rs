//! `rprof report`: the summary of a trace, or one of its tables.

use super::options::{Format, Report, TOP};
use super::{say, width};
use crate::profile::Profile;
use crate::report::{self, Layout, View};
use anyhow::Result;
use std::io::{Write, stdout};

/// A table on a screen has so many rows unless the user chooses.
const ROWS: usize = 40;

pub fn run(Report { trace, by, wall, format, top }: Report) -> Result<()> {
    let by = match by {
        None if wall => Some(View::WallByThread),
        Some(View::Function) if wall => Some(View::WallByFunction),
        Some(_) if wall => anyhow::bail!("--wall goes by thread, or with --by function; leave out one of the two"),
        by => by,
    };
    let (profile, width) = (Profile::read(&trace)?, width(stdout()));
    let Some(view) = by.or((format == Format::Csv).then_some(View::Function)) else {
        let summary = report::summary(&profile, &trace, &Layout { width, top: top.unwrap_or(TOP) });
        return Ok(stdout().write_all(summary.as_bytes())?);
    };
    let mut table = view.table(&profile);
    let all = table.rows.len();
    table.rows.truncate(top.unwrap_or(if format == Format::Csv { all } else { ROWS }));
    match format {
        Format::Csv => table.write_csv(stdout())?,
        Format::Text => {
            let more = (table.rows.len() < all).then(|| format!("  {} more; see --top", all - table.rows.len()));
            table.text(width).into_iter().chain(more).try_for_each(|line| writeln!(stdout(), "{line}"))?;
        }
    }
    if all == 0 {
        say(&format!("rprof: {}\n", view.when_empty()));
    }
    report::scaling_note(&profile).iter().for_each(|note| say(&format!("rprof: {note}\n")));
    report::losses(&profile).iter().for_each(|loss| say(&format!("rprof: lost {loss}\n")));
    Ok(())
}
