//! Every option, declared once. [`super::config`] makes each a variable and a key of `rprof.toml` as well.

use crate::devices::{Backend, poller};
use clap::{Args, Parser, Subcommand, value_parser};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// A system profiler for Linux: CPU stacks, CPU and GPU counters, one Perfetto trace, no set-up.
#[derive(Parser)]
#[command(
    name = "rprof",
    version,
    arg_required_else_help = true,
    args_override_self = true,
    after_help = "\
Examples:
  rprof run -- ./app --size 100       Profile a program, its children and its GPUs
  rprof open rprof-app-*.pftrace      See the timeline in the Perfetto UI
  rprof attach 1234 --duration 10s    Profile a process that is running already
  rprof doctor                        Find out what works on this machine

Each option is also an RPROF_* variable and a key of rprof.toml: the flag wins, then the variable."
)]
pub struct Options {
    /// Explain on stderr what rprof tries and skips
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command and profile it, its threads and its children
    Run(Run),
    /// Profile a running process from outside, until it ends or you press Ctrl-C
    Attach(Attach),
    /// Print the summary of a trace
    #[command(after_help = "Example:\n  rprof report app.pftrace --top 30")]
    Report {
        /// A trace that rprof wrote
        trace: PathBuf,
        /// How many functions to list
        #[arg(long, value_name = "N", default_value_t = TOP)]
        top: usize,
    },
    /// Show a trace in the Perfetto UI
    Open(Open),
    /// Say what works on this machine, and how to mend what does not
    Doctor,
    /// Print the path of a library that profiles any program it is preloaded into
    #[command(after_help = "Example:\n  LD_PRELOAD=$(rprof library) RPROF_OUTPUT=app.pftrace ./app")]
    Library,
    /// Started by that library, for the process that has loaded it
    #[command(hide = true)]
    Collect {
        pid: u32,
        #[command(flatten)]
        recording: Recording,
    },
    #[command(name = poller::SUBCOMMAND, hide = true)]
    PollGpus { backend: Backend },
}

pub const TOP: usize = 10;

#[derive(Args)]
pub struct Recording {
    /// The trace to write, in place of rprof-NAME-DATE-TIME.pftrace; may hold %pid%, %rank%, %host%, %job%, %env{NAME}%
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Samples for each second of a thread's CPU time (250 unless the kernel's tick is slower; above it, needs perf events)
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=10_000))]
    pub rate: Option<u32>,
    /// Store no command-line arguments; by default only those that look secret are masked
    #[arg(long)]
    pub no_args: bool,
    /// Read no GPU counters
    #[arg(long)]
    pub no_gpu: bool,
    /// When the command ends, wait for all of its children, not just for 2 s
    #[arg(long)]
    pub wait_all: bool,
    /// Thin a trace evenly to so many samples (fewer if their stacks are ever new), so that the UI opens it; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = 4_000_000)]
    pub max_samples: u64,
    /// Print no summary; losses are still reported
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  rprof run -- ./app input.dat
  rprof run -o build.pftrace -- make -j8
  rprof run --rate 2000 -- python3 train.py
  mpirun -n 4 rprof run -o 'job-%rank%.pftrace' -- ./solver

The exit status is the command's; 125 if rprof fails, 126 if the command cannot be run, 127 if it is not found.")]
pub struct Run {
    #[command(flatten)]
    pub recording: Recording,
    /// Put nothing into the program: sample it from outside, with kernel frames where those are allowed
    #[arg(long)]
    pub outside: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(after_help = "Example:\n  rprof attach $(pidof server) --duration 30s -o server.pftrace")]
pub struct Attach {
    /// The process; its children are profiled too
    #[arg(value_parser = value_parser!(u32).range(1..1 << 22))]
    pub pid: u32,
    /// Stop after this long, as in 10s or 2min
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub recording: Recording,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  rprof open app.pftrace\n\nThe trace goes to your browser only; nothing is uploaded."
)]
pub struct Open {
    /// A Perfetto trace
    pub trace: PathBuf,
    /// The loopback port to serve it on, in place of any free one
    #[arg(long)]
    pub port: Option<u16>,
    /// Where the Perfetto UI is
    #[arg(long, value_name = "URL", default_value = "https://ui.perfetto.dev")]
    pub ui: String,
    /// Only print the address
    #[arg(long)]
    pub no_browser: bool,
}
