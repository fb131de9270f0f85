//! `--functions`: exact calls, a program that behaves as it did, and a word on all that is left alone.

use crate::support::{CACHE, Outcome, Scratch, Stacks, assert_has, tests};
use rprof::perfetto::proto::loss::Cause;
use rprof::profile::Profile;
use std::collections::BTreeMap;

tests! {
    every_way_in_and_out_is_counted_in_every_kind_of_build,
    values_and_registers_are_kept,
    a_signal_may_come_at_any_instruction,
    exceptions_and_the_ends_of_threads_pass_through,
    exceptions_pass_through_under_other_unwinders,
    nothing_is_patched_under_an_unwinder_that_would_abort,
    stacks_stay_whole_from_inside,
    stacks_stay_whole_from_outside,
    loaded_libraries_are_patched_and_those_that_cannot_be_are_named,
    odd_functions_are_moved_or_listed,
    inlined_calls_of_an_instrumented_build_count_once,
    a_function_can_be_the_only_region,
    all_of_a_real_program_and_its_libraries_can_be_patched,
    what_is_not_patched_is_said,
}

/// Runs a workload that must say that it is fine, and gives the profile and the summary.
#[track_caller]
fn patch(scratch: &Scratch, options: &str, program: &str) -> (Profile, String) {
    let run = scratch.ok(&format!("rprof run --no-gpu -o t {options} patch_{program}"));
    assert!(run.out.ends_with(" ok\n"), "{run:?}");
    (scratch.profile("t"), run.err)
}

#[track_caller]
fn assert_counts(profile: &Profile, expected: &[(&str, u64)]) {
    let counts: BTreeMap<_, _> = profile.calls.names.iter().map(|named| (&*named.name, named.count)).collect();
    assert_eq!(counts, expected.iter().copied().collect());
}

/// Calls of these functions are drawn, and all end before `f_pause` begins, with no call open around it.
#[track_caller]
fn assert_ended_before_the_pause(scratch: &Scratch, names: &str) {
    let query = format!(
        "select count(*) > 0, sum(s.ts + s.dur > p.ts), p.depth from slice s join slice p using (track_id) \
         join track t on t.id = track_id where t.name = 'Functions' and p.name = 'f_pause' and s.name in ({names})"
    );
    assert_eq!(scratch.query("t", [&query]), [["1\t0\t0"]]);
}

fn every_way_in_and_out_is_counted_in_every_kind_of_build(scratch: &Scratch) -> Outcome {
    for build in ["flow", "flow_fixed", "flow_nops", "flow_hooks"] {
        let (profile, _) = patch(scratch, "--functions ^f_ --exclude yields", build);
        #[rustfmt::skip]
        assert_counts(&profile, &[
            ("f_recursive", 10_000), ("f_tail_caller", 1), ("f_tail_callee", 1), ("f_even", 501), ("f_odd", 500),
            ("f_raises", 2), ("f_handler", 2), ("f_jumps", 6), ("f_pause", 1), ("f_thread", 3), ("f_leaf", 3004),
            ("f_forks", 1), ("f_vforks", 1), ("f_resumes", 2), ("f_coroutine", 1),
        ]);
        let losses: Vec<_> = profile.losses.iter().map(|(cause, count)| (*cause, *count)).collect();
        assert_eq!(losses, [(Cause::TooDeep, 10_000 - 8192), (Cause::CallsAbandoned, 1)], "{build}");
        assert_ended_before_the_pause(scratch, "'f_jumps', 'f_raises', 'f_handler', 'f_even', 'f_recursive'");
        let time = |name| profile.calls.find("function", name).unwrap().total_time;
        assert!(time("f_pause") >= 50_000_000 && time("f_tail_caller") > time("f_tail_callee"));
    }
    // A call that is suspended in its last instruction, a jump, returns on the other thread all the same.
    patch(scratch, "--functions ^f_", "flow");
    Ok(())
}

fn values_and_registers_are_kept(scratch: &Scratch) -> Outcome {
    let (profile, summary) = patch(scratch, "--functions ^f_", "values");
    let names = &profile.calls.names;
    assert!(names.len() >= 6 && names.iter().all(|named| named.count == 30_000), "{names:?}");
    assert!(!summary.contains("skipped") && profile.calls.find("function", "f_frugal").is_some(), "{summary}");
    Ok(())
}

fn a_signal_may_come_at_any_instruction(scratch: &Scratch) -> Outcome {
    let made: u64 = scratch.ok("rprof run --no-gpu -o t --functions ^f_ patch_interrupted").out.trim().parse().unwrap();
    let profile = scratch.profile("t");
    let recorded: u64 = profile.calls.names.iter().map(|named| named.count).sum();
    assert_eq!(recorded + profile.losses.get(&Cause::CallsMissed).unwrap_or(&0), made);
    assert!(profile.calls.find("function", "f_handler").is_some() && profile.losses.len() <= 1);
    Ok(())
}

fn exceptions_and_the_ends_of_threads_pass_through(scratch: &Scratch) -> Outcome {
    #[rustfmt::skip]
    let counts = [
        ("work::f_catches", 100), ("work::f_rethrows", 100), ("work::f_calls_at_once", 100), ("work::f_passes_on", 101),
        ("work::f_throws", 401), ("f_pause", 1), ("f_thread", 3), ("f_ends_thread", 3), ("f_handler", 1),
    ];
    for (build, expected) in [("unwinding", &counts[..]), ("unwinding_own", &counts[..6])] {
        let (profile, summary) = patch(scratch, "--functions ^work::f_ --functions ^f_", build);
        assert_counts(&profile, expected);
        assert!(profile.losses.is_empty(), "{summary}");
        assert_ended_before_the_pause(scratch, "'work::f_throws', 'work::f_passes_on'");
        patch(scratch, "--functions .", build);
    }
    let (profile, summary) = patch(scratch, "--functions ::f_panics$", "panics");
    assert_counts(&profile, &[("panics::f_panics", 30)]);
    assert!(profile.losses.is_empty(), "{summary}");
    Ok(())
}

/// A shell word for LLVM's libunwind, as `scripts/test` unpacks it.
fn llvm_unwinder(scratch: &Scratch, version: u32) -> Result<String, String> {
    let library = format!("{CACHE}/libunwind-{version}/usr/lib/llvm-{version}/lib/libunwind.so.1");
    scratch.needs(&format!("libunwind-{version}"), &format!("test -e {library}")).map(|()| library)
}

/// Each tells frames apart in a way of its own.
fn exceptions_pass_through_under_other_unwinders(scratch: &Scratch) -> Outcome {
    scratch.needs("libunwind.so.8", "PATH=$PATH:/sbin; ldconfig -p | grep -F libunwind.so.8")?;
    for library in ["libunwind.so.8", &llvm_unwinder(scratch, 14)?] {
        let (profile, summary) =
            patch(scratch, &format!("--functions ::f_ env LD_PRELOAD={library}"), "unwinding_only");
        assert_eq!(profile.calls.find("function", "work::f_throws").unwrap().count, 401);
        assert!(profile.losses.is_empty(), "{summary}");
    }
    Ok(())
}

fn nothing_is_patched_under_an_unwinder_that_would_abort(scratch: &Scratch) -> Outcome {
    scratch.needs("x86-64", "test $(uname -m) = x86_64")?;
    let options = format!("--functions ::f_ env LD_PRELOAD={}", llvm_unwinder(scratch, 13)?);
    let (profile, summary) = patch(scratch, &options, "unwinding_only");
    assert_counts(&profile, &[]);
    assert!(summary.contains("were not patched: exceptions would abort with this LLVM libunwind"), "{summary}");
    Ok(())
}

/// Most samples fall in rprof's own code, its stubs and its thunks.
fn assert_whole_stacks(scratch: &Scratch, program: &str) {
    let (profile, summary) = patch(scratch, "--functions ^f_", program);
    let stacks = scratch.stacks("t");
    stacks.assert_path(&["main", "f_outer", "f_long"]);
    let whole = |stacks: &Stacks, name| stacks.count(&["_start", "main", "f_outer", name]) == stacks.count(&[name]);
    assert!(
        stacks.count(&["[rprof]"]) > 20
            && stacks.count(&["[rprof]"]) <= stacks.count(&["f_outer", "[rprof]"]) + 2
            && whole(&stacks, "f_calls_at_once")
            && whole(&stacks, "f_short"),
        "{stacks:?}"
    );
    assert!(
        stacks.count(&["f_outer"]) == stacks.count(&["main", "f_outer"]) && stacks.count(&["[generated code]"]) == 0,
        "{stacks:?}"
    );
    assert_has(&summary, &["too many for the timeline"]);
    let count = |name| profile.calls.find("function", name).unwrap().count;
    assert!(count("f_short") % 100_000 == 0 && count("f_short") == count("f_calls_at_once"));
}

fn stacks_stay_whole_from_inside(scratch: &Scratch) -> Outcome {
    assert_whole_stacks(scratch, "stacks");
    Ok(())
}

fn stacks_stay_whole_from_outside(scratch: &Scratch) -> Outcome {
    scratch.needs_perf()?;
    assert_whole_stacks(scratch, "stacks outside");
    Ok(())
}

fn loaded_libraries_are_patched_and_those_that_cannot_be_are_named(scratch: &Scratch) -> Outcome {
    let (profile, summary) = patch(scratch, "--functions _plugin_work$ --functions ^f_", "plugins");
    assert_counts(&profile, &[("alpha_plugin_work", 11), ("omega_plugin_work", 10)]);
    assert_has(&summary, &["3 skipped", "f_opens_too (it depends on its return", "libsilent.so were not patched"]);
    Ok(())
}

fn odd_functions_are_moved_or_listed(scratch: &Scratch) -> Outcome {
    scratch.needs("x86-64", "[ $(uname -m) = x86_64 ]")?;
    let (profile, summary) = patch(scratch, "--functions ^f_", "shapes");
    let moved = ["f_relative", "f_relative_immediate", "f_branch", "f_jump", "f_call", "f_call_pointer", "f_padded"];
    assert_counts(&profile, &moved.map(|name| (name, 2)));
    assert_has(&summary, &["7 functions patched, 9 skipped", "--by skipped"]);
    let listed = scratch.ok("rprof report t --by skipped --format csv | sed s/,patch_shapes//").out;
    #[rustfmt::skip]
    assert_has(&listed, &[
        "f_crowded,it is shorter", "f_loop,a jump leads", "f_inner_loop,a jump leads", "f_entered,a jump leads",
        "f_switch,a jump leads", "f_early_jump,its first instructions", "f_no_frame,it has no unwind", "f_ifunc,it only picks",
        "f_outermost,it is not entered",
    ]);
    Ok(())
}

fn inlined_calls_of_an_instrumented_build_count_once(scratch: &Scratch) -> Outcome {
    let (profile, _) = patch(scratch, "--functions ^f_", "inlined");
    assert_counts(&profile, &[("f_host", 1), ("f_inlined", 4), ("f_leaf", 8)]);
    let [nesting] = scratch.query(
        "t",
        ["select s.name, p.name, count(*) from slice s join slice p on p.id = s.parent_id \
          join track t on t.id = s.track_id where t.name = 'Functions' group by 1, 2"],
    );
    assert_eq!(nesting, ["f_inlined\tf_host\t3", "f_leaf\tf_inlined\t8"]);
    Ok(())
}

fn a_function_can_be_the_only_region(scratch: &Scratch) -> Outcome {
    let (profile, _) = patch(scratch, "--functions ^work::f_[cp] --only-region work::f_catches", "unwinding");
    assert_counts(&profile, &[("work::f_catches", 100), ("work::f_calls_at_once", 100), ("work::f_passes_on", 100)]);
    Ok(())
}

fn all_of_a_real_program_and_its_libraries_can_be_patched(scratch: &Scratch) -> Outcome {
    let script = "import ctypes, decimal, json, subprocess, threading, zlib
t = threading.Thread(target=lambda: print(zlib.crc32(json.dumps(list(range(9999))).encode()), decimal.Decimal(2).sqrt()))
t.start(); t.join(); print(subprocess.getoutput('echo a b | sort | wc -w'))";
    std::fs::write(scratch.path("work.py"), script).unwrap();
    let [bare, patched] = ["", "rprof run --no-gpu --functions . -o t --"]
        .map(|prefix| scratch.ok(&format!("{prefix} /usr/bin/python3 work.py")).out);
    assert_eq!(bare, patched);
    let (profile, [slices]) =
        (scratch.profile("t"), scratch.query("t", ["select count(*) > 0 from slice where name = 'malloc'"]));
    assert!(profile.calls.names.len() > 500 && slices == ["1"]);
    Ok(())
}

fn what_is_not_patched_is_said(scratch: &Scratch) -> Outcome {
    let errors = |arguments: &str| scratch.run(&format!("rprof run --no-gpu -o t {arguments}")).err;
    assert_has(
        &errors("--functions ^f_host$ --functions ^nothing$ patch_inlined"),
        &["'^nothing$' matches no function"],
    );
    assert_has(&errors("--functions ^qsort$ patch_inlined"), &["1 function patched, but no call"]);
    assert_has(&errors("--functions ^main$ static_binary"), &["no function of", "linked dynamically"]);
    assert_has(&errors("--functions ^main$ sh -c 'static_binary; true'"), &["no function of static_binary"]);
    assert_has(&errors("--functions '(' true"), &["--functions", "group"]);
    assert_has(&errors("--functions main --outside true"), &["--functions", "without --outside"]);
    Ok(())
}
