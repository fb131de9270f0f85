//! The commands that make a trace: `run`, `attach`, and the collector that `rprof library` starts.

use super::options::{Attach, Recording, Run, TOP};
use super::{say, width};
use crate::collect::destination::Destination;
use crate::collect::relay::{Inherited, Witness};
use crate::collect::{self, Collector, Listener, Outcome, Settings, Subject, launch, library};
use crate::perfetto::{self, TraceFile};
use crate::profile::Builder;
use crate::report::{self, Layout, text};
use crate::sys::elf::Program;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

fn settings(recording: &Recording) -> Settings {
    Settings::new(recording.rate, !recording.no_args, recording.wait_all, !recording.no_gpu)
}

pub fn run(Run { recording, outside, command }: Run) -> Result<u8> {
    let descriptors = launch::inherited_descriptors();
    let signals = Inherited::take_over()?;
    let witness = Witness::start(&descriptors)?;
    let (settings, program) = (settings(&recording), launch::classify(&command[0]));
    let listener = (!outside && program != Program::Foreign).then(|| Listener::open(&settings, 0)).transpose()?;
    let library = listener.as_ref().map(|_| library::install()).transpose()?;
    let environment = launch::environment(library.as_deref().zip(listener.as_ref().map(|listener| listener.session)));
    let child = launch::suspend(&command, environment, &signals)?;
    let destination = Destination::open(recording.output.as_deref(), &command[0], child.pid)?;
    launch::release_descriptors(&descriptors);

    let subject = Subject::Launched { pid: child.pid, witness, sample_outside: outside || program != Program::Dynamic };
    let words = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let collector = Collector::new(&settings, subject, words, listener)?;
    child.start()?;
    // From here on the command runs, so whatever befalls the trace, its ending is ours.
    let ending =
        complete(collector, &settings, destination, &recording).context("the command's ending was not seen")?;
    ending.imitate()
}

pub fn attach(Attach { pid, duration, recording }: Attach) -> Result<()> {
    let name = collect::process_name(pid)?;
    Inherited::take_over()?;
    let (settings, destination) =
        (settings(&recording), Destination::open(recording.output.as_deref(), name.as_ref(), pid)?);
    launch::release_descriptors(&[]);
    let subject =
        Subject::Attached { pid, duration: duration.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)) };
    let collector =
        Collector::new(&settings, subject, Vec::new(), None).with_context(|| format!("cannot attach to {pid}"))?;
    if !recording.quiet {
        say(&format!("rprof: profiling {} ({pid}); Ctrl-C ends it\n", text::plain(&name)));
    }
    complete(collector, &settings, destination, &recording);
    Ok(())
}

/// The process is waiting to read the session from our standard output.
pub fn adopt(pid: u32, recording: Recording) -> Result<()> {
    let descriptors = launch::inherited_descriptors();
    Inherited::take_over()?;
    let (settings, name) = (settings(&recording), collect::process_name(pid)?);
    let destination = Destination::open(recording.output.as_deref(), name.as_ref(), pid)?;
    let listener = Listener::open(&settings, pid)?;
    let session = listener.session;
    let collector = Collector::new(&settings, Subject::Adopted { pid }, Vec::new(), Some(listener))?;
    writeln!(std::io::stdout(), "{session}")?;
    launch::release_descriptors(&descriptors);
    complete(collector, &settings, destination, &recording);
    Ok(())
}

/// Shows only once the work has taken a second, and only on a terminal.
struct Progress {
    bar: ProgressBar,
    began: Option<Instant>,
    quiet: bool,
}

impl Progress {
    fn new(message: &'static str, quiet: bool) -> Self {
        Self { bar: ProgressBar::hidden().with_message(message), began: None, quiet }
    }

    fn show(&mut self, left: u64) {
        let total = self.bar.length().unwrap_or(0).max(left);
        self.bar.set_length(total);
        self.bar.set_position(total - left);
        if self.began.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1)
            && self.bar.is_hidden()
            && !self.quiet
        {
            self.bar.set_style(
                ProgressStyle::with_template("rprof: {msg} {wide_bar} {percent}%").expect("the template is valid"),
            );
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.tick();
    }
}

/// Collects to the end, and reports.
fn complete(
    collector: Collector,
    settings: &Settings,
    destination: Destination,
    recording: &Recording,
) -> Option<collect::relay::Ending> {
    let (path, file) = destination.begin();
    let mut progress = Progress::new("naming functions", recording.quiet);
    let Outcome { mut profile, samples, ending, written, farewell } =
        collector.run(settings, file, |left| progress.show(left));
    progress.bar.finish_and_clear();
    if written.is_ok() && samples > recording.max_samples && recording.max_samples > 0 && path.is_file() {
        match thin(&path, samples.div_ceil(recording.max_samples) as u32, recording.quiet) {
            Ok(thinner) => profile = thinner,
            Err(error) => {
                say(&format!("rprof: the trace keeps all its samples, which may be too many for the UI: {error:#}\n"))
            }
        }
    }
    match profile.finish() {
        Ok(profile) if recording.quiet => {
            report::losses(&profile).iter().for_each(|loss| say(&format!("rprof: lost {loss}\n")))
        }
        Ok(profile) => say(&format!(
            "\n{}",
            report::summary(&profile, &path, &Layout { width: width(std::io::stderr()), top: TOP })
        )),
        Err(_) => {}
    }
    if let Err(error) = written {
        let path = text::plain(&path.to_string_lossy());
        say(&format!("rprof: lost the end of the trace: cannot write {path}: {error}; choose another place with -o\n"));
    }
    drop(farewell);
    ending
}

/// The whole trace stays in place until the thinner one is complete.
fn thin(path: &Path, factor: u32, quiet: bool) -> Result<Builder> {
    let path = path.canonicalize()?;
    let (input, draft) = (File::open(&path)?, path.with_added_extension(format!("{}.part", std::process::id())));
    let (output, about) = (File::create_new(&draft)?, input.metadata()?);
    let (mut profile, mut progress) = (Builder::default(), Progress::new("thinning samples", quiet));
    let counter = ProgressBar::hidden();
    let rewrite = || {
        output.set_permissions(about.permissions())?;
        let tick = || progress.show(about.len().saturating_sub(counter.position()));
        perfetto::thin(counter.wrap_read(input), TraceFile::new(output), factor, &mut profile, tick)?;
        anyhow::Ok(std::fs::rename(&draft, &path)?)
    };
    let outcome = rewrite().inspect_err(|_| drop(std::fs::remove_file(&draft)));
    progress.bar.finish_and_clear();
    outcome.map(|()| profile)
}
