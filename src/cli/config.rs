//! Gives every option two more sources: an `RPROF_*` variable, and below that a key of `rprof.toml`.

use super::options::Options;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

const FILE_NAME: &str = "rprof.toml";
const LARGEST_FILE: u64 = 1 << 20;

/// By command (`None`: all that have the option) and option.
type Values = BTreeMap<(Option<String>, String), Vec<String>>;

pub fn parse(arguments: Vec<OsString>) -> Result<Options> {
    let declared = each_option(Options::command(), |_, option| match option.get_action() {
        ArgAction::SetTrue => option.value_parser(BoolishValueParser::new()),
        _ => option,
    });
    // Help, and the commands that take no options, work whatever state the file is in.
    let values = find_file()
        .map_or(Ok(Values::new()), |path| read_file(&path, &declared).with_context(|| path.display().to_string()));
    let mut bad_variables = Vec::new();
    let command = each_option(declared, |command, mut option| {
        let long = option.get_long().unwrap_or_default().to_owned();
        let key = |command: Option<&str>| values.as_ref().ok()?.get(&(command.map(str::to_owned), long.clone()));
        // A program that starts its own collector is being run too.
        if let Some(value) = key(Some(if command == "collect" { "run" } else { command })).or(key(None)) {
            option = option.default_values(value.clone());
        }
        let variable = format!("RPROF_{}", long.to_uppercase().replace('-', "_"));
        match std::env::var_os(&variable)
            .map(|value| if value.is_empty() { Ok(false) } else { check(&option, &value).map(|()| true) })
        {
            Some(Ok(false)) => return option,
            Some(Err(error)) => bad_variables.push((command.to_owned(), error.context(variable))),
            _ => option = option.env(variable).hide_env_values(true),
        }
        option
    });
    let matches = command.try_get_matches_from(arguments).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        _ => anyhow!("{}; see --help", one_line(&error)),
    })?;
    let chosen = matches.subcommand_name().unwrap_or_default();
    if !["doctor", "library", crate::devices::poller::SUBCOMMAND, crate::devices::survey::SUBCOMMAND].contains(&chosen)
    {
        values?;
        bad_variables
            .into_iter()
            .find(|(command, _)| command == chosen || command == "rprof")
            .map_or(Ok(()), |(_, error)| Err(error))?;
    }
    Ok(Options::from_arg_matches(&matches)?)
}

/// Changes each named option, of the command and of its subcommands.
fn each_option(command: Command, mut change: impl FnMut(&str, Arg) -> Arg) -> Command {
    let mut visit = |command: Command| {
        let name = command.get_name().to_owned();
        command.mut_args(|option| if option.is_positional() { option } else { change(&name, option) })
    };
    visit(command).mut_subcommands(visit)
}

/// clap's message and its tip, without the usage.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let parts = text.split("\n\n").filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let lines =
        parts.flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty() && !line.contains("as a value, use"));
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").replace(" tip:", ";")
}

fn check(option: &Arg, value: &OsStr) -> Result<()> {
    let lone = Arg::new("value")
        .value_name(option.get_long().unwrap_or_default().to_owned())
        .value_delimiter(option.get_value_delimiter())
        .ignore_case(option.is_ignore_case_set())
        .value_parser(option.get_value_parser().clone());
    let parsed = Command::new("").arg(lone).try_get_matches_from(["".as_ref(), "--".as_ref(), value]);
    parsed
        .map(drop)
        .map_err(|error| anyhow!(one_line(&error).replace("'[", "'").replace("]...'", "'").replace("]'", "'")))
}

/// In the current folder, or above it. One further up must be the user's own: anyone can put a file in `/tmp`.
fn find_file() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    let trusted = |folder: &Path, file: std::fs::Metadata| {
        let open_to_all =
            || folder.metadata().is_ok_and(|folder| folder.mode() & 0o002 != 0 && folder.mode() & libc::S_ISVTX != 0);
        file.is_file()
            && (file.uid() == nix::unistd::geteuid().as_raw() || file.uid() == 0 || folder == here && !open_to_all())
    };
    let folder =
        here.ancestors().find(|folder| folder.join(FILE_NAME).metadata().is_ok_and(|file| trusted(folder, file)))?;
    Some(if folder == here { FILE_NAME.into() } else { folder.join(FILE_NAME) })
}

fn read_file(path: &Path, declared: &Command) -> Result<Values> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is over 1 MiB, which no list of options needs");
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is not UTF-8 text; save it as UTF-8")?;
    let line = |offset: usize| format!("line {}", text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1);
    let table = DeTable::parse(&text)
        .map_err(|error| anyhow!("{}: {}", line(error.span().map_or(0, |span| span.start)), error.message()))?;

    let commands = || declared.get_subcommands().filter(|command| !command.is_hide_set());
    let mut values = Values::new();
    let mut add = |section: Option<&Command>, key: &str, value: &DeValue| {
        let name = key.to_lowercase().replace('_', "-");
        let owners: Vec<_> = section.map_or_else(|| commands().collect(), |section| vec![section]);
        let options = || owners.iter().chain([&declared]).flat_map(|command| command.get_arguments());
        let Some(option) = options().find(|option| option.get_long() == Some(&name)) else {
            bail!("unknown option '{key}'{}", suggestion(&name, options().filter_map(Arg::get_long)));
        };
        let text = |value: &DeValue| {
            Ok(match value {
                DeValue::String(text) => text.to_string(),
                DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())?.to_string(),
                DeValue::Float(number) => number.as_str().parse::<f64>()?.to_string(),
                DeValue::Boolean(truth) => truth.to_string(),
                other => bail!("'{key}' takes one value, not a {}", other.type_str()),
            })
        };
        let value = match value {
            DeValue::Array(items) if matches!(option.get_action(), ArgAction::Append) => {
                items.iter().map(|item| text(item.get_ref())).collect::<Result<Vec<_>>>()?
            }
            single => vec![text(single)?],
        };
        value.iter().try_for_each(|item| check(option, item.as_ref()))?;
        ensure!(
            values.insert((section.map(|it| it.get_name().to_owned()), name), value).is_none(),
            "'{key}' is set twice"
        );
        Ok(())
    };
    for (key, value) in table.get_ref() {
        let at = |key: &toml::Spanned<_>| line(key.span().start);
        let DeValue::Table(section) = value.get_ref() else {
            add(None, key.get_ref(), value.get_ref()).with_context(|| at(key))?;
            continue;
        };
        let Some(command) = commands().find(|command| command.get_name().eq_ignore_ascii_case(key.get_ref())) else {
            bail!(
                "{}: there is no command '{key}'{}",
                at(key),
                suggestion(key.get_ref(), commands().map(Command::get_name))
            );
        };
        section
            .iter()
            .try_for_each(|(key, value)| add(Some(command), key.get_ref(), value.get_ref()).with_context(|| at(key)))?;
    }
    Ok(values)
}

fn suggestion<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> String {
    crate::sys::nearest(wrong, known)
        .map_or("; see rprof run --help".into(), |name| format!("; did you mean '{name}'?"))
}
