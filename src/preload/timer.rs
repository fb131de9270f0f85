//! The clocks that interrupt a thread: a CPU timer that fires inside the kernel's own tick, and so adds no
//! interrupt, and above the tick's rate a perf event as well. With `--event`, only that event's signals count.

use super::hooks::{seccomp, signals::SIGNAL};
use super::{environment, memory, thread};
use crate::sys::clock::{self, Cpu};
use crate::sys::{perf, raw};
use crate::syscall;
use core::cell::Cell;

/// Marks the signals of our timers.
const COOKIE: usize = 0x7270_726f_6621;
/// A period this much shorter than the tick makes each tick fire, and tells by its overruns of missed ones.
const PERIODS_PER_TICK: u64 = 4;

/// The start of a `siginfo_t`, as timers and descriptors fill it.
#[repr(C)]
pub struct SignalInfo {
    _number: [i32; 2],
    pub code: i32,
    _padding: [i32; 2],
    overrun: i32,
    value: usize,
}

#[derive(Clone, Copy)]
pub enum Cause {
    Ticks(u64),
    Perf,
}

impl SignalInfo {
    /// `None` for a signal that is not ours.
    pub fn cause(&self) -> Option<Cause> {
        const POLL_IN: i32 = 1;
        match self.code {
            libc::SI_TIMER if self.value == COOKIE => {
                let periods = 1 + self.overrun.max(0) as u64;
                Some(Cause::Ticks(((periods + PERIODS_PER_TICK / 2) / PERIODS_PER_TICK).max(1)))
            }
            POLL_IN if (self.value as i32).wrapping_add(1) == thread::local().perf_mark.get() => Some(Cause::Perf),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Timer {
    id: Cell<Option<i32>>,
    running: Cell<bool>,
    /// The mappings that keep the perf event alive with no descriptor, one for each kind of core, or 0.
    perf_pages: [Cell<usize>; 4],
    /// The event has not fired yet, and has a shorter period than it will.
    is_first: Cell<bool>,
    system_time: Cell<u64>,
    /// With an event: the thread's clock, as far as samples stand for it.
    covered: Cell<u64>,
}

impl Timer {
    pub fn create(&self, tid: u32) {
        // SAFETY: all zero is a valid value.
        let mut event: libc::sigevent = unsafe { core::mem::zeroed() };
        event.sigev_value.sival_ptr = COOKIE as _;
        (event.sigev_signo, event.sigev_notify, event.sigev_notify_thread_id) =
            (SIGNAL, libc::SIGEV_THREAD_ID, tid as i32);
        let mut id = 0;
        // SAFETY: the kernel reads the event and writes the id.
        let made = unsafe { syscall!(SYS_timer_create, Cpu::Ticks.of_thread(0), &raw const event, &raw mut id) };
        self.id.set(made.ok().map(|_| id));
        self.running.set(false);
    }

    pub fn delete(&self) {
        self.stop_perf();
        if let Some(id) = self.id.take() {
            // SAFETY: the timer is ours.
            let _ = unsafe { syscall!(SYS_timer_delete, id) };
        }
    }

    pub fn resume(&self) {
        let Some(session) = environment::session().filter(|_| !self.running.get()) else { return };
        self.set(session.tick / PERIODS_PER_TICK);
        if (session.period < session.tick || event_period().is_some()) && self.running.get() {
            self.system_time.set(system_time().unwrap_or(0));
            self.covered.set(clock::read(Cpu::Exact.of_thread(0)).unwrap_or(0));
            self.is_first.set(true);
            self.start_perf(1 + random_part(event_period().unwrap_or(session.period), clock::now()));
        }
    }

    pub fn pause(&self) {
        if self.running.get() {
            self.set(0);
            self.stop_perf();
        }
    }

    fn set(&self, period: u64) {
        let times = [clock::timespec(period); 2];
        let Some(id) = self.id.get().filter(|_| !seccomp::is_confined()) else { return };
        // SAFETY: the kernel reads one `itimerspec`. In a `vfork` child the call fails, and nothing changes.
        if unsafe { syscall!(SYS_timer_settime, id, 0, &raw const times, 0) }.is_ok() {
            self.running.set(period != 0);
        }
    }

    /// The CPU time that a signal stands for, or with `--event`, one period for each sample. Runs in the handler.
    pub fn elapsed(&self, cause: Cause, tick: u64, period: u64) -> u64 {
        let has_event = self.perf_pages[0].get() != 0;
        let elapsed = match cause {
            Cause::Perf => period,
            Cause::Ticks(_) if event_period().is_some() => 0,
            Cause::Ticks(_) if has_event => self.missed_in_kernel().unwrap_or(0),
            Cause::Ticks(ticks) => ticks * tick,
        };
        if matches!(cause, Cause::Perf) && has_event && self.is_first.take() && !seccomp::is_confined() {
            self.stop_perf();
            self.start_perf(event_period().unwrap_or(period));
        }
        self.covered.set(self.covered.get().wrapping_add(elapsed));
        elapsed
    }

    /// The perf event leaves the kernel out, since its signal would interrupt system calls. A tick that fell there
    /// stands for what the event has missed, which does not include the time taken to deliver its own samples.
    fn missed_in_kernel(&self) -> Option<u64> {
        let now = system_time()?;
        let ticks = now.checked_sub(self.system_time.replace(now)).filter(|ticks| *ticks > 0)?;
        Some(ticks.min(clock::read(Cpu::Exact.of_thread(0))?.saturating_sub(self.covered.get())))
    }

    #[cold]
    fn start_perf(&self, period: u64) -> Option<()> {
        let events = environment::session()?.events;
        let clock = (events.period == 0).then(|| perf::Attributes::task_clock(period, perf::flag::EXCLUDE_KERNEL));
        let parts = events.sampled().map(|part| part.attributes(period, 0)).chain(clock);
        for (index, (attributes, page)) in parts.zip(&self.perf_pages).enumerate() {
            let (event, mark) = (attributes.open(0, -1).ok()?, &thread::local().perf_mark);
            // Signals are known by one descriptor's number, which another thread may have taken meanwhile.
            (index == 0 || mark.get() == event.0 + 1).then(|| mark.set(event.0 + 1))?;
            page.set(signal_this_thread(&event)?);
        }
        Some(())
    }

    pub fn stop_perf(&self) {
        for page in self.perf_pages.iter().map(Cell::take).filter(|page| *page != 0) {
            // SAFETY: the mapping is ours, and nothing reads it.
            unsafe { memory::unmap(page, 1) };
        }
    }
}

/// Has the event's overflows sent to this thread, and returns the mapping that keeps it alive.
fn signal_this_thread(event: &raw::Fd) -> Option<usize> {
    const F_SETSIG: i32 = 10;
    const F_SETOWN_EX: i32 = 15;
    const F_OWNER_TID: u32 = 0;
    let owner = [F_OWNER_TID, raw::gettid()];
    // SAFETY: the descriptor is ours, and the mapping is new.
    unsafe {
        syscall!(SYS_fcntl, event.0, F_SETSIG, SIGNAL).ok()?;
        syscall!(SYS_fcntl, event.0, F_SETOWN_EX, &raw const owner).ok()?;
        syscall!(SYS_fcntl, event.0, libc::F_SETFL, libc::O_ASYNC).ok()?;
        syscall!(SYS_mmap, 0, 1, libc::PROT_READ, libc::MAP_SHARED, event.0, 0).ok()
    }
}

/// With `--event`: how many of it make a sample.
fn event_period() -> Option<u64> {
    environment::session().map(|session| session.events.period).filter(|period| *period > 0)
}

/// Starting at a random point of the period gives a thread that runs for less than one its fair chance.
pub fn random_part(period: u64, seed: u64) -> u64 {
    (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16).checked_rem(period).unwrap_or(0)
}

fn system_time() -> Option<u64> {
    (!seccomp::is_confined()).then_some(())?;
    clock::read(Cpu::Ticks.of_thread(0))?.checked_sub(clock::read(Cpu::UserTicks.of_thread(0))?)
}
