//! Time is shared out as it was spent.

use crate::support::{Outcome, Scratch, assert_has, assert_share, tests};
use rprof::sys::clock::{self, MILLISECOND, SECOND};

tests! {
    a_75_25_program_is_reported_as_such,
    a_rate_above_the_tick_is_reached_with_perf_events,
    without_perf_events_the_rate_reached_is_stated,
    a_rate_below_the_tick_takes_every_kth,
    short_threads_get_their_share,
    long_system_calls_get_their_share,
    a_loop_in_step_with_the_tick_is_not_believed,
    calls_are_not_interrupted_at_a_high_rate,
}

/// Profiles `plain_split`, checks its shares and its 400 ms, and returns the summary.
fn split(scratch: &Scratch, rprof_run: &str, rate: u64) -> String {
    let summary = scratch.ok(&format!("{rprof_run} -o t -- plain_split")).err;
    let stacks = scratch.stacks("t");
    let [most, rest] =
        ["three_quarters_work", "one_quarter_work"].map(|function| stacks.count(&["_start", "main", function]));
    assert_share(most, most + rest, 0.75);
    let expected = rate as f64 * 0.4;
    assert!(
        ((most + rest) as f64 - expected).abs() <= 4.0 * expected.sqrt() + 0.05 * expected,
        "{most} + {rest} samples"
    );
    let profile = scratch.profile("t");
    assert!((400 * MILLISECOND..440 * MILLISECOND).contains(&profile.cpu), "{summary}");
    assert_share(profile.functions[0].total_time * (most + rest) / profile.cpu, most + rest, 0.75);
    assert_has(&summary, &[&format!(" at {rate} Hz"), "three_quarters_work"]);
    summary
}

fn tick_rate() -> u64 {
    SECOND / clock::tick()
}

fn a_75_25_program_is_reported_as_such(scratch: &Scratch) -> Outcome {
    let rate = tick_rate() / ((tick_rate() + 125) / 250).max(1);
    split(scratch, "rprof run", rate);
    // The flame chart covers the time for which the thread ran, however often it was preempted.
    let [slices] = scratch.query("t", ["select sum(dur) / 1000000 from slice where name = 'three_quarters_work'"]);
    assert!((250..400).contains(&slices[0].parse::<u64>().unwrap()), "{slices:?}");
    Ok(())
}

fn a_rate_above_the_tick_is_reached_with_perf_events(scratch: &Scratch) -> Outcome {
    scratch.needs_perf()?;
    split(scratch, "rprof run --rate 4000", 4000);
    // Repeats of one tick's sample would be evenly spaced.
    let [gaps] = scratch
        .query("t", ["select count(distinct gap) from (select ts - lag(ts) over (order by ts) gap from perf_sample)"]);
    assert!(gaps[0].parse::<u64>().unwrap() > 300, "{gaps:?}");
    Ok(())
}

fn without_perf_events_the_rate_reached_is_stated(scratch: &Scratch) -> Outcome {
    let summary = split(scratch, "no-perf rprof run --rate 4000", tick_rate());
    assert_has(&summary, &[&format!("sampled at {} Hz, not 4000 Hz", tick_rate()), "seccomp"]);
    Ok(())
}

fn a_rate_below_the_tick_takes_every_kth(scratch: &Scratch) -> Outcome {
    let rate = tick_rate() / 2;
    split(scratch, &format!("rprof run --rate {rate}"), rate);
    Ok(())
}

/// The share that `uneven_work` really has, and the summary.
fn uneven(scratch: &Scratch, rprof_run: &str, mode: &str) -> (f64, String) {
    let finished = scratch.ok(&format!("{rprof_run} -o t -- uneven_work {mode}"));
    let spent: f64 = finished.out.trim().parse().unwrap();
    (spent / (spent + 600e3), finished.err)
}

fn assert_fair(scratch: &Scratch, rprof_run: &str, mode: &str) {
    let (truth, _) = uneven(scratch, rprof_run, mode);
    let stacks = scratch.stacks("t");
    assert_share(stacks.count(&["uneven_work"]), stacks.count(&["uneven_work"]) + stacks.count(&["plain_work"]), truth);
    let profile = scratch.profile("t");
    let time =
        |name| profile.functions.iter().find(|function| function.name == name).unwrap().total_time / (4 * MILLISECOND);
    assert_share(time("uneven_work"), time("uneven_work") + time("plain_work"), truth);
}

fn short_threads_get_their_share(scratch: &Scratch) -> Outcome {
    assert_fair(scratch, "rprof run", "threads");
    scratch.needs_perf()?;
    assert_fair(scratch, "rprof run --rate 500", "threads");
    Ok(())
}

fn long_system_calls_get_their_share(scratch: &Scratch) -> Outcome {
    assert_fair(scratch, "rprof run", "calls");
    // Above the tick, system time still comes from ticks, and is as exact as they are.
    scratch.needs_perf()?;
    let (truth, _) = uneven(scratch, "rprof run --rate 1000", "calls");
    let stacks = scratch.stacks("t");
    assert_share(
        stacks.count(&["uneven_work"]) / 4,
        (stacks.count(&["uneven_work"]) + stacks.count(&["plain_work"])) / 4,
        truth,
    );
    Ok(())
}

fn a_loop_in_step_with_the_tick_is_not_believed(scratch: &Scratch) -> Outcome {
    scratch.needs_perf()?;
    let (_, summary) = uneven(scratch, "rprof run", "locked");
    let profile = scratch.profile("t");
    let time = |name| {
        profile.functions.iter().find(|function| function.name == name).map_or(0, |it| it.total_time / MILLISECOND)
    };
    // Until the thread has moved to a perf clock, its time is unknown; none of it goes to the other thread.
    assert!((560..640).contains(&time("plain_work")) && time("uneven_work") > 200, "{summary}");
    assert!(time("uneven_work") + profile.not_sampled / MILLISECOND > 450, "{summary}");
    Ok(())
}

fn calls_are_not_interrupted_at_a_high_rate(scratch: &Scratch) -> Outcome {
    scratch.needs_perf()?;
    for program in [
        "polling_io",
        "sleep_eintr",
        "blocked_signals",
        "own_sigurg",
        "fork_big_heap",
        "deep_recursion",
        "seccomp_allowlist",
    ] {
        assert_eq!(
            scratch.ok(&format!("rprof run -q --rate 10000 -o t -- \"$WORKLOADS/{program}\"")).out,
            format!("{program} ok\n")
        );
    }
    Ok(())
}
