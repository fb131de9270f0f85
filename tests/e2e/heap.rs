//! `--trace heap`, on programs whose blocks are known. Those of a MiB are always sampled, so their sums are exact.

use crate::support::{Outcome, Scratch, assert_has, tests, wait_until};

tests! {
    every_form_counts_once_over_glibc,
    every_form_counts_once_over_linked_jemalloc,
    every_form_counts_once_over_preloaded_jemalloc,
    every_form_counts_once_over_tcmalloc_that_a_script_preloads,
    the_counter_has_the_spike_and_ends_at_zero,
    fork_exec_and_kill_count_nothing_twice,
    a_window_has_its_own_blocks_and_sees_their_later_frees,
    the_flight_recorder_forgets_an_old_peak_but_not_old_blocks,
    a_flood_from_several_threads_leaves_no_leak_and_a_small_trace,
    too_many_stacks_get_shorter_and_keep_their_bytes,
    an_allocator_that_cannot_be_seen_is_named_and_shows_no_zero,
    without_the_option_malloc_is_the_c_librarys,
    a_plugin_keeps_its_own_operator_new,
    awkward_programs_behave_as_they_do_bare,
}

const MIB: u64 = 1 << 20;

/// The table of `rprof report --by heap`.
#[derive(Debug)]
struct Rows(Vec<csv::StringRecord>);

impl Rows {
    fn of(scratch: &Scratch) -> Self {
        let report = scratch.ok("rprof report t --by heap --format csv");
        assert!(
            report.out.starts_with("peak_bytes,peak_margin_percent,allocated_bytes,") && !report.err.contains("heap")
        );
        Self(csv::Reader::from_reader(report.out.as_bytes()).records().map(Result::unwrap).collect())
    }

    fn under(&self, function: &str) -> impl Iterator<Item = &csv::StringRecord> {
        self.0.iter().filter(move |row| row[7].split(" < ").any(|name| name == function))
    }

    /// At the peak, allocated, and never freed, in stacks with this function.
    fn bytes(&self, function: &str) -> [u64; 3] {
        [0, 2, 4].map(|column| self.under(function).map(|row| row[column].parse::<u64>().unwrap()).sum())
    }

    /// Within twice the stated margin, which is four standard errors, and that margin is of use.
    #[track_caller]
    fn assert_near(&self, function: &str, column: usize, truth: f64) {
        let row = self.under(function).next().unwrap();
        let [bytes, percent] = [column, column + 1].map(|column| row[column].parse::<f64>().unwrap());
        assert!((0.1..10.0).contains(&percent) && (bytes - truth).abs() < bytes * percent / 45.0, "{truth}: {row:?}");
    }
}

fn check_forms(scratch: &Scratch, script: &str) -> Outcome {
    let finished = scratch.ok(script);
    assert_eq!(finished.out, "heap_forms ok\n");
    assert_has(&finished.err, &["Heap at its peak", "Heap never freed", " ± ", "spike < main", "--by heap"]);
    let rows = Rows::of(scratch);
    let forms = include_str!("../workloads/heap/forms.cpp").lines().filter_map(|line| line.strip_prefix("    X("));
    let forms: Vec<_> = forms.map(|line| format!("form_{}", line.split(',').next().unwrap())).collect();
    assert_eq!(forms.len(), 20);
    forms.iter().for_each(|form| assert_eq!(rows.bytes(form), [0, 2 * MIB, MIB], "{form}"));
    assert_eq!(rows.bytes("grown"), [3 * MIB, 6 * MIB, 3 * MIB]);
    assert_eq!(rows.bytes("spike"), [100 * MIB, 100 * MIB, 0]);
    assert!((MIB..MIB + MIB / 4).contains(&rows.bytes("refused")[2]), "{rows:?}");
    rows.assert_near("small_passed_on", 2, 8e6);
    rows.assert_near("small_leaked", 4, 1e7);
    let ([at_peak, _, leaked], [held, allocated, left]) = (rows.bytes("small_passed_on"), rows.bytes("small_leaked"));
    assert_eq!([at_peak, leaked, held, left], [0, 0, allocated, allocated]);
    Ok(())
}

fn every_form_counts_once_over_glibc(scratch: &Scratch) -> Outcome {
    check_forms(scratch, "rprof run --trace heap -o t -- heap_forms")
}

fn every_form_counts_once_over_linked_jemalloc(scratch: &Scratch) -> Outcome {
    check_forms(scratch, "rprof run --trace heap -o t -- env -i \"$WORKLOADS/heap_forms_jemalloc\"")
}

fn every_form_counts_once_over_preloaded_jemalloc(scratch: &Scratch) -> Outcome {
    check_forms(scratch, "LD_PRELOAD=libjemalloc.so.2 rprof run --trace heap -o t -- heap_forms")
}

fn every_form_counts_once_over_tcmalloc_that_a_script_preloads(scratch: &Scratch) -> Outcome {
    scratch.needs("tcmalloc", "test -z \"$(LD_PRELOAD=libtcmalloc_minimal.so.4 /bin/true 2>&1)\"")?;
    check_forms(
        scratch,
        "rprof run --trace heap -o t -- sh -c 'LD_PRELOAD=libtcmalloc_minimal.so.4:$LD_PRELOAD heap_forms'",
    )
}

fn the_counter_has_the_spike_and_ends_at_zero(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run --trace heap -o t -- heap_forms");
    let query = "select cast(value as int) from counter c join counter_track t on t.id = c.track_id \
                 where t.name = 'Heap live' order by ts";
    let [values] = scratch.query("t", [query]);
    let values: Vec<u64> = values.iter().map(|value| value.parse().unwrap()).collect();
    let total = scratch.profile("t").heap.total.unwrap();
    assert_eq!(values.iter().max(), Some(&total.at_peak.bytes));
    assert!(values.ends_with(&[total.never_freed.bytes, 0]), "{values:?}");
    Ok(())
}

fn fork_exec_and_kill_count_nothing_twice(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run --trace heap -o t -- \"$WORKLOADS/heap_lives\" fork");
    let (rows, heap) = (Rows::of(scratch), scratch.profile("t").heap);
    let expected = [[8 * MIB; 3], [0, 4 * MIB, 4 * MIB], [0, 7 * MIB, 2 * MIB]];
    assert_eq!((["first", "second", "third"].map(|name| rows.bytes(name)), heap.processes), (expected, 3));
    assert_eq!(scratch.run("rprof run --trace heap -o t -- heap_lives kill; echo $?").out, "137\n");
    assert_eq!(Rows::of(scratch).bytes("third"), [5 * MIB, 7 * MIB, 2 * MIB]);
    Ok(())
}

fn a_window_has_its_own_blocks_and_sees_their_later_frees(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run --trace heap --start-paused -o t -- heap_lives windows");
    let rows = Rows::of(scratch);
    assert_eq!(
        ["first", "second", "third"].map(|name| rows.bytes(name)),
        [[0; 3], [3 * MIB, 3 * MIB, 0], [2 * MIB; 3]]
    );

    let mut running = scratch.start("exec rprof run --trace heap -o t -- heap_lives phases");
    assert_eq!(running.line(), "waiting");
    let so_far = scratch.ok(&format!("rprof stop {}; rprof report t", running.pid())).out;
    assert_has(&so_far, &["Heap at its peak       50.0 MiB", "Heap not freed so far  3.0 MiB"]);
    running.type_line("");
    assert!(running.finish().status.success());
    assert_eq!(Rows::of(scratch).bytes("third"), [0; 3]);
    Ok(())
}

fn the_flight_recorder_forgets_an_old_peak_but_not_old_blocks(scratch: &Scratch) -> Outcome {
    let mut running = scratch.start("exec rprof run --trace heap --last 200ms -o t -- heap_lives phases");
    assert_eq!(running.line(), "waiting");
    wait_until(|| {
        let table = scratch.run("rprof report t --by heap --format csv").out;
        table.contains(&format!("{},0.000,0,,", 3 * MIB)) && !table.contains("first")
    });
    running.type_line("");
    assert!(running.finish().status.success());
    let rows = Rows::of(scratch);
    assert_eq!(
        ["first", "second", "third"].map(|name| rows.bytes(name)),
        [[0; 3], [3 * MIB, 0, 3 * MIB], [2 * MIB; 3]]
    );
    scratch.query("t", []);
    Ok(())
}

fn a_flood_from_several_threads_leaves_no_leak_and_a_small_trace(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run --trace heap -o t -- heap_lives churn");
    let rows = Rows::of(scratch);
    rows.assert_near("churn", 2, 4e10);
    // The peak is the highest of thousands of estimates, and its margin must allow for that.
    let peak = scratch.profile("t").heap.total.unwrap().at_peak;
    assert!(peak.bytes as f64 - 68e5 < 5.0 * peak.variance.sqrt(), "{peak:?}");
    assert_eq!(rows.bytes("churn")[2], 0);
    assert!(scratch.path("t").metadata().unwrap().len() < 200_000);
    Ok(())
}

fn too_many_stacks_get_shorter_and_keep_their_bytes(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run -q --trace heap -o t -- heap_lives stacks");
    let heap = scratch.profile("t").heap;
    let cut: Vec<_> =
        heap.stacks.iter().filter(|stack| &*stack.functions.last().unwrap().0 == "[frames omitted]").collect();
    assert!((1..=64).contains(&cut.len()) && heap.stacks.len() > 40_000);
    let total = heap.total.unwrap();
    assert_eq!([total.allocated.bytes / MIB, total.never_freed.bytes], [1 << 16, 0]);
    Ok(())
}

fn an_allocator_that_cannot_be_seen_is_named_and_shows_no_zero(scratch: &Scratch) -> Outcome {
    let cases = [
        ("rprof run --trace heap -o t -- own_allocator", "the heap of own_allocator: it has a malloc of its own"),
        ("rprof run --trace heap -o t -- asan_build", "the heap of asan_build: a sanitizer"),
        ("rprof run --trace heap -o t -- static_binary", "the heap of static_binary: rprof's library was not in it"),
        (
            "rprof run --trace heap --outside -o t -- heap_forms",
            "the heap of heap_forms: rprof's library was not in it",
        ),
        ("LD_PRELOAD=$(rprof library) RPROF_TRACE=heap RPROF_OUTPUT=t heap_forms", "use rprof run --trace heap"),
    ];
    for (script, complaint) in cases {
        let finished = scratch.ok(script);
        assert_has(&finished.err, &[complaint]);
        assert_eq!(finished.err.matches("the heap of").count(), 1, "{finished:?}");
        assert!(finished.out.ends_with(" ok\n") && !finished.err.contains("  Heap"), "{finished:?}");
    }
    Ok(())
}

fn without_the_option_malloc_is_the_c_librarys(scratch: &Scratch) -> Outcome {
    let plain = scratch.ok("rprof run -o t -- heap_lives where");
    assert!(plain.out.contains("/libc.so") && !plain.err.contains("Heap"), "{plain:?}");
    assert_has(&scratch.ok("rprof report t --by heap").err, &["without --trace heap"]);
    assert_has(&scratch.ok("rprof run --trace heap -o t -- heap_lives where").out, &["/librprof-"]);
    Ok(())
}

fn a_plugin_keeps_its_own_operator_new(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run --trace heap -o t -- heap_lives plugin \"$WORKLOADS/plugins/libown_new.so\"");
    assert_eq!(Rows::of(scratch).bytes("plugin_allocates"), [MIB; 3]);
    Ok(())
}

fn awkward_programs_behave_as_they_do_bare(scratch: &Scratch) -> Outcome {
    let check = |wrapper: &str, name: &str| {
        assert_eq!(scratch.ok(&format!("{wrapper} rprof run --trace heap -o t -- {name}")).out, format!("{name} ok\n"));
    };
    ["tiny_stack", "cancel_and_throw", "seccomp_allowlist", "raw_clone"].into_iter().for_each(|name| check("", name));
    scratch.needs("a kernel whose address layout ThreadSanitizer takes", "setarch -R thread_sanitizer")?;
    check("setarch -R", "thread_sanitizer");
    Ok(())
}
