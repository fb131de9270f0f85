//! Regions, ranges, marks and counters, from each language and from NVTX and ROCTx.

use crate::support::{CACHE, Outcome, PROJECT, Scratch, assert_has, tests};

tests! {
    c_cpp_fortran_and_python_tell_the_same,
    rust_tells_the_same_without_default_features,
    the_header_builds_strictly_and_can_be_disabled,
    times_are_exact_and_agree_with_the_timeline,
    python_tasks_may_overlap,
    nvtx_works_with_no_gpu,
    roctx_works_with_no_gpu,
    unbalanced_calls_and_a_kill_leave_a_sound_trace,
    a_flood_keeps_exact_totals_and_the_longest_calls,
    limits_are_kept_and_told,
}

/// Each slice of the program's own making in order, with its depth and arguments.
const SLICES: &str = "select trim(s.name || ' ' || depth || ' ' || ifnull((select group_concat(substr(key, 7) || '=' || display_value) \
    from args where arg_set_id = s.arg_set_id and key like 'debug.%'), '')) from slice s join track t on t.id = track_id \
    where ifnull(t.name, '') not in ('Commands', 'Sampled stack', 'Capture windows', 'Blocked stack', 'OpenMP') order by ts";

/// Each name's kind and count, in the order of the names.
fn counts(scratch: &Scratch) -> Vec<String> {
    let mut names = scratch.profile("t").calls.names;
    names.retain(|named| named.kind != "openmp");
    names.sort_by(|a, b| (&a.name, &a.kind).cmp(&(&b.name, &b.kind)));
    names.iter().map(|named| format!("{} {} {}", named.name, named.kind, named.count)).collect()
}

fn check_tour(scratch: &Scratch, program: &str) {
    let run = format!("{program}; rprof run --no-trace regions -o t -- {program}; rprof run -o t -- {program}");
    assert_eq!(scratch.ok(&run).out, "absent\nabsent\npresent\n");
    let values = "select value from counter c join counter_track t on t.id = track_id where name = 'left' order by ts";
    let [slices, values] = scratch.query("t", [SLICES, values]);
    let steps = ["step 1 index=0", "step 1 index=1", "step 1 index=2"];
    assert_eq!(slices, [&["job 0 file=in.dat", "outer 0 error=0.25"][..], &steps, &["moment 1"]].concat(), "{program}");
    assert_eq!(values, ["2.5", "1.5", "0.5"]);
    assert_eq!(counts(scratch), ["job range 1", "left counter 3", "moment mark 1", "outer region 1", "step region 3"]);
}

fn c_cpp_fortran_and_python_tell_the_same(scratch: &Scratch) -> Outcome {
    ["tour_c", "tour_cpp", "tour_fortran", "tour_python"].iter().for_each(|program| check_tour(scratch, program));
    Ok(())
}

fn rust_tells_the_same_without_default_features(scratch: &Scratch) -> Outcome {
    let manifest = format!(
        "[package]\nname = 'tour'\nedition = '2024'\n[[bin]]\nname = 'tour'\npath = '{PROJECT}/tests/workloads/regions/tour.rs'\n\
         [dependencies]\nrprof = {{ path = '{PROJECT}', default-features = false }}\n[workspace]\n"
    );
    std::fs::write(scratch.path("Cargo.toml"), manifest).unwrap();
    scratch.ok(&format!("cp {PROJECT}/Cargo.lock .; cargo build --offline --target-dir $WORKLOADS/.rust"));
    check_tour(scratch, "$WORKLOADS/.rust/debug/tour");
    Ok(())
}

fn the_header_builds_strictly_and_can_be_disabled(scratch: &Scratch) -> Outcome {
    let flags = format!("-Wall -Wextra -Wshadow -Wconversion -pedantic -Werror -I{PROJECT}/include");
    let printed = scratch.ok(&format!(
        "printf '#include <rprof.h>\\nint main(void) {{ rprof_begin(\"a\"); rprof_end(); return rprof_is_present(); }}\\n' > a.c
        for build in 'gcc -std=c99' 'g++ -std=c++11 -xc++' 'gcc -static' 'gcc -fsanitize=address' 'gcc -DRPROF_DISABLE'; do
            $build {flags} a.c; ./a.out; rprof run -qo t -- ./a.out && echo absent || echo present
        done"
    ));
    assert_eq!(printed.out, "present\npresent\nabsent\npresent\nabsent\n");
    Ok(())
}

fn times_are_exact_and_agree_with_the_timeline(scratch: &Scratch) -> Outcome {
    let run = scratch.ok("rprof run -o t -- phases load serve serve; rprof report t --by region --format csv");
    assert_has(&run.err, &["Calls", "Longest", "serve   region"]);
    let rows: Vec<Vec<_>> = run.out.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows[0], ["calls", "total_ns", "self_ns", "mean_ns", "longest_ns", "region", "kind"]);
    let cell = |name, column: usize| rows.iter().find(|row| row[5] == name).unwrap()[column].parse::<u64>().unwrap();
    let [drawn] = scratch.query("t", ["select sum(dur) from region where name = 'serve' and depth = 1"]);
    let by_program: u64 = run.err.lines().filter_map(|line| line.strip_prefix("serve_us=")?.parse::<u64>().ok()).sum();
    let total = cell("serve", 1);
    assert!(total.abs_diff(drawn[0].parse().unwrap()) < total / 5000, "{total} {drawn:?}");
    // The program reads its clock just after each edge, and may lose its core in between.
    assert!(total.abs_diff(1000 * by_program) < total / 10 && total >= 399_000_000, "{total} {by_program}");
    assert!((cell("whole", 1) - cell("whole", 2)).abs_diff(total + cell("load", 1)) < total / 5000);
    Ok(())
}

fn python_tasks_may_overlap(scratch: &Scratch) -> Outcome {
    scratch.ok("rprof run -o t -- python_tasks");
    assert_eq!(counts(scratch), ["first range 1", "numbers range 1", "second range 1"]);
    let order = |by| {
        format!("select s.name from slice s join track t on t.id = track_id where t.name = 'Ranges' order by {by}")
    };
    assert_eq!(scratch.query("t", [&order("ts"), &order("ts + dur")]), [["first", "second", "numbers"]; 2]);
    Ok(())
}

fn nvtx_works_with_no_gpu(scratch: &Scratch) -> Outcome {
    let nvtx = format!("{CACHE}/nvidia");
    scratch.needs("NVIDIA's NVTX, which scripts/test installs", &format!("test -d {nvtx}"))?;
    let source = format!("{PROJECT}/tests/workloads/regions/vendors/nvtx_ranges.c");
    scratch.ok(&format!("gcc -I{nvtx}/nvidia/cu13/include {source} -ldl; rprof run -o t -- ./a.out"));
    let expected = [
        "between mark 1",
        "job range 1",
        "moment mark 1",
        "outer region 1",
        "solver:done mark 1",
        "solver:sum region 1",
    ];
    let expected = [&expected[..], &["solver:sweep range 1", "solver:sweep region 1", "wide é region 1"]].concat();
    assert_eq!(counts(scratch), expected);
    let [slices] = scratch.query("t", [SLICES]);
    let sweeps = ["solver:sweep 1 payload=-7", "solver:sweep 0 payload=-7", "solver:sweep 0", "between 1"];
    assert_eq!(
        slices,
        [
            &["job 0", "outer 0", "wide é 1", "moment 2"][..],
            &sweeps,
            &["solver:done 0", "solver:sum 0 rank=3,bytes=4096"]
        ]
        .concat()
    );

    scratch.ok("LD_PRELOAD=$(rprof library) RPROF_OUTPUT=t ./a.out");
    assert_eq!(counts(scratch), expected);
    let other = scratch.ok("NVTX_INJECTION64_PATH=/other/tool.so rprof run -o t -- ./a.out");
    assert_has(&other.err, &["NVTX_INJECTION64_PATH names another tool"]);

    let script = "import nvtx\nwith nvtx.annotate(\"a\"), nvtx.annotate(\"b\", domain=\"d\"): nvtx.mark(\"c\")";
    scratch.ok(&format!("PYTHONPATH={nvtx} rprof run -o t -- python3 -c '{script}'"));
    assert_eq!(counts(scratch), ["a region 1", "c mark 1", "d:b region 1"]);
    Ok(())
}

fn roctx_works_with_no_gpu(scratch: &Scratch) -> Outcome {
    let run = scratch.ok("rprof run --no-trace regions -o t -- roctx_ranges; rprof run -o t -- roctx_ranges");
    assert_eq!(run.out, "0 10\n1 0\n");
    assert_eq!(scratch.query("t", [SLICES]), [["job 0", "outer 0", "inner 1", "moment 2"]]);
    Ok(())
}

fn unbalanced_calls_and_a_kill_leave_a_sound_trace(scratch: &Scratch) -> Outcome {
    let run = scratch.ok("rprof run -o t -- misuse unbalanced || true; rprof report t --by region --format csv");
    assert_has(&run.err, &["misuse ended regions that it had not begun"]);
    assert_has(&run.out, &[r#","'=cmd()\u{1b}[2J,""�",region"#]);
    assert!(!run.err.contains('\x1b'));
    let mut counts = counts(scratch);
    counts.remove(0);
    let closed = ["[no name] region 1", "child region 1", "forked in region 1", "killed in region 2"];
    assert_eq!(
        counts,
        [&closed[..], &["left by a thread region 3", "open range range 1", "stopped twice range 1"]].concat()
    );
    let [slices] = scratch.query("t", [SLICES]);
    let open = ["open range 0 ", "killed in 0 kept=1,", "killed in 1 "]
        .map(|it| format!("{it}unfinished=the program ended first"));
    assert_eq!(slices[slices.len() - 3..], open);
    let killed = scratch.profile("t").calls.find("region", "killed in").unwrap().clone();
    assert!(killed.total_time == killed.longest && killed.self_time.abs_diff(killed.total_time) < 100, "{killed:?}");
    Ok(())
}

fn a_flood_keeps_exact_totals_and_the_longest_calls(scratch: &Scratch) -> Outcome {
    let run = scratch.ok("rprof run -o t -- misuse flood");
    assert_has(&run.err, &["are too many for the timeline"]);
    assert_eq!(counts(scratch), ["calls counter 2000000", "long region 20", "short region 2000000"]);
    let last = "select value from counter c join counter_track t on t.id = track_id where name = 'calls' order by ts desc limit 1";
    let short = "select count(*) < 1000000 from region where name = 'short'";
    let long = "select count(*) from region where name = 'long' and depth = 1 and dur >= 2000000";
    assert_eq!(scratch.query("t", [last, short, long]), [["999999"], ["1"], ["20"]]);
    Ok(())
}

fn limits_are_kept_and_told(scratch: &Scratch) -> Outcome {
    assert_has(
        &scratch.ok("rprof run -o t -- misuse limits").err,
        &["the times of 1808 calls, nested over 8,192 deep"],
    );
    let calls = scratch.profile("t").calls;
    assert_eq!(calls.names.iter().map(|named| named.count).sum::<u64>(), 50_000);
    assert!(calls.find("region", "[more names]").unwrap().count < 7300);
    assert_eq!(scratch.query("t", ["select max(depth) from region where name = 'deep'"]), [["499"]]);
    Ok(())
}
