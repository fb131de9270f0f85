//! GPU counters: the real ROCm-SMI on a made-up driver tree, the sysfs reader on the same, and NVML on a real card.

use crate::support::{Outcome, Running, Scratch, assert_has, tests, wait_until};
use rprof::perfetto::proto::Gpu;
use rprof::profile::Profile;
use std::collections::BTreeMap;

tests! {
    rocm_smi_7_gives_the_values_that_are_set,
    rocm_smi_5_gives_the_values_that_are_set,
    the_sysfs_reader_gives_the_same_values,
    partitions_count_their_card_once,
    an_apus_memory_is_gtt,
    only_the_jobs_gpus_are_in_the_summary,
    a_library_that_aborts_costs_nothing_but_a_note,
    no_gpu_is_no_noise,
    nvml_agrees_with_nvidia_smi,
}

pub const ROCM_7: &str = "export ROCM_PATH=${XDG_CACHE_HOME:-~/.cache}/rprof-dev/rocm-smi-7.0.2;";
/// An empty file over each system copy of the library.
const NO_LIBRARY: &str = "for library in $(find /usr/lib /opt/rocm* -type f -name 'librocm_smi64.so*' 2>&-); do mount --bind /dev/null $library; done;";

/// Runs, on the given cards and after `setup`, a shell that rprof profiles and that takes its commands from the test.
fn start(scratch: &Scratch, cards: &str, setup: &str) -> Result<Running, String> {
    scratch.needs("a mount namespace", "fake-amdgpu -- true")?;
    if setup.contains(ROCM_7) {
        needs_rocm_7(scratch)?;
    }
    std::fs::write(scratch.path("job"), format!("{setup} exec rprof run -o t -- sh")).unwrap();
    Ok(scratch.start(&format!("exec unshare -r fake-amdgpu {cards} -- bash job")))
}

/// Waits until the trace, which is written as the run goes, shows that every card has got this far.
fn wait_for(scratch: &Scratch, reached: impl Fn(&Gpu) -> bool) {
    wait_until(|| {
        Profile::read(&scratch.path("t"))
            .is_ok_and(|profile| !profile.gpus.is_empty() && profile.gpus.iter().all(&reached))
    });
}

/// By card and counter: its successive values.
pub fn tracks(scratch: &Scratch) -> BTreeMap<String, String> {
    let [rows] = scratch.query("t", ["select name, group_concat(printf('%g', value), ' ') from (select g.name || '/' || t.name name, value \
        from counter join track t on t.id = track_id join track g on g.id = t.parent_id where g.name like 'GPU%' order by ts) group by 1"]);
    rows.iter()
        .map(|row| row.split_once('\t').unwrap())
        .map(|(name, values)| (name.to_owned(), values.to_owned()))
        .collect()
}

fn check_values(scratch: &Scratch, setup: &str, source: &str) -> Outcome {
    let mut running = start(scratch, "--gpus 2 --model mi210,mi300x", setup)?;
    wait_for(scratch, |gpu| gpu.mean_busy_percent.is_some());
    let change =
        "busy=91 mem_busy=55 vram_used=8589934592 junction=77 mem_temp=66 power=250 energy=7553600 sclk=1700 mclk=1300";
    running.type_line(&format!(
        "fake-amdgpu set 0 {change}; fake-amdgpu set 1 {change} energy=7553601 xcc_busy=1,2,3,4,5,6,7,8"
    ));
    let finished = running.finish();

    let mut expected = BTreeMap::new();
    for (card, title) in (0..).zip(["GPU 0: AMD Instinct MI210", "GPU 1: AMD Instinct MI300X"]) {
        let mut add = |name: &str, values: String| expected.insert(format!("{title}/{name}"), values);
        let plain = [
            ("Busy", 37, 91),
            ("Memory busy", 12, 55),
            ("Power", 140, 250),
            ("Temperature", 58, 77),
            ("Memory temperature", 51, 66),
        ];
        for (name, before, after) in plain.into_iter().chain([("Clock", 1400, 1700), ("Memory clock", 1200, 1300)]) {
            add(name, format!("{} {after}", before + card));
        }
        add("VRAM used", format!("{} 8.58993e+09", ["2.14748e+09", "3.22123e+09"][card]));
        add("Energy", "0 100".into());
        (0..8 * card).for_each(|xcc| _ = add(&format!("XCC {xcc} busy"), format!("{} {}", 10 * xcc + 6, xcc + 1)));
    }
    assert_eq!(tracks(scratch), expected);
    assert!(scratch.profile("t").gpus.iter().all(|gpu| gpu.source == source), "{:?}", scratch.profile("t").gpus);
    assert_has(
        &finished.err,
        &["GPU 0 AMD Instinct MI210: ", "8.0 GiB of 64.0 GiB VRAM, 100 J", "8.0 GiB of 192.0 GiB VRAM, 100 J"],
    );
    assert!(!finished.err.contains("ROCm-SMI"), "{}", finished.err);
    Ok(())
}

fn rocm_smi_7_gives_the_values_that_are_set(scratch: &Scratch) -> Outcome {
    check_values(scratch, ROCM_7, "ROCm-SMI 6 or later")
}

pub fn needs_rocm_7(scratch: &Scratch) -> Outcome {
    scratch.needs(
        "ROCm-SMI 7 from conda-forge (scripts/test installs it with micromamba)",
        &format!("{ROCM_7} test -d $ROCM_PATH"),
    )
}

fn needs_rocm_5(scratch: &Scratch) -> Outcome {
    scratch.needs("Debian's ROCm-SMI 5", "dpkg-query -Wf '${Version}' librocm-smi64-1 | grep '^5'")
}

fn rocm_smi_5_gives_the_values_that_are_set(scratch: &Scratch) -> Outcome {
    needs_rocm_5(scratch)?;
    check_values(scratch, "", "ROCm-SMI 5")
}

fn the_sysfs_reader_gives_the_same_values(scratch: &Scratch) -> Outcome {
    check_values(scratch, NO_LIBRARY, "amdgpu sysfs")
}

fn partitions_count_their_card_once(scratch: &Scratch) -> Outcome {
    let running = start(scratch, "--gpus 2 --model mi300x --partition CPX", ROCM_7)?;
    wait_for(scratch, |gpu| gpu.energy_joules.is_some());
    running.finish();
    let tracks = tracks(scratch);
    let of = |counter: &str| {
        tracks
            .iter()
            .filter(|(name, _)| name.contains(counter))
            .map(|(_, values)| &**values)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!((of("/Power"), of("0: AMD Instinct MI300X/XCC")), ("140 141".into(), "5 15 25 35 45 55 65 75".into()));
    Ok(())
}

fn an_apus_memory_is_gtt(scratch: &Scratch) -> Outcome {
    let running = start(scratch, "--model mi300x", &format!("{ROCM_7} echo 0x74a0 > $FAKE_AMDGPU_ROOT/gpu0/device;"))?;
    wait_for(scratch, |gpu| gpu.energy_joules.is_some());
    assert_has(&running.finish().err, &["16.0 MiB of 32.0 GiB GTT", "J with the CPU"]);
    assert_has(&format!("{:?}", tracks(scratch)), &["GTT used\": \"1.67772e+07", "Socket power (with CPU)"]);
    Ok(())
}

fn only_the_jobs_gpus_are_in_the_summary(scratch: &Scratch) -> Outcome {
    let client = |pid: &str, card: u32| {
        let folder = format!("/sys/class/kfd/kfd/proc/{pid}");
        format!("mkdir -p {folder}; echo 1073741824 > {folder}/vram_{};", 50000 + card)
    };
    let mut running = start(scratch, "--gpus 3", &(client("4000000", 0) + &client("4000000", 2)))?;
    wait_for(scratch, |gpu| gpu.mean_busy_percent.is_some());
    running.type_line(&(client("$$", 1) + &client("$$", 2)));
    let summary = running.finish().err;
    let lines: Vec<_> = summary.lines().filter(|line| line.contains("GPU")).collect();
    assert!(
        lines.len() == 4
            && lines[0].starts_with("  GPU 1 AMD Instinct MI210: 38% busy")
            && !lines[0].contains("shared"),
        "{summary}"
    );
    assert_has(lines[1], &["GPU 2", "(shared with other processes; this job held 1.0 GiB)"]);
    assert_has(lines[2], &["1 other GPU not used by this job"]);
    assert_has(lines[3], &["GPU kernels not traced"]);
    Ok(())
}

fn a_library_that_aborts_costs_nothing_but_a_note(scratch: &Scratch) -> Outcome {
    needs_rocm_5(scratch)?;
    scratch.needs(
        "Debian's ROCm-SMI 5.2, which aborts on a deep-sleep clock",
        "dpkg-query -Wf '${Version}' librocm-smi64-1 | grep '^5.2'",
    )?;
    let running = start(scratch, "", "printf 'S: 19Mhz *\\n0: 500Mhz \\n' > $FAKE_AMDGPU_ROOT/gpu0/pp_dpm_sclk;")?;
    wait_for(scratch, |gpu| gpu.mean_busy_percent.is_some());
    let finished = running.finish();
    assert!(finished.status.success());
    assert_has(&finished.err, &["37% busy", "ROCm-SMI crashed; later readings are from amdgpu sysfs"]);
    Ok(())
}

fn no_gpu_is_no_noise(scratch: &Scratch) -> Outcome {
    scratch.needs("a mount namespace and no NVIDIA card", "test ! -e /dev/nvidiactl && fake-amdgpu -- true")?;
    // A driver with no card, and a card that the user has no wish to see.
    for command in ["fake-amdgpu --gpus 0 -- rprof run", "fake-amdgpu -- rprof run --no-gpu"] {
        let summary = scratch.ok(&format!("{command} -o t -- plain_split")).err;
        assert!(!summary.contains("GPU") && !summary.contains("Note"), "{summary}");
    }
    Ok(())
}

fn nvml_agrees_with_nvidia_smi(scratch: &Scratch) -> Outcome {
    scratch.needs("an NVIDIA GPU and PyTorch", "nvidia-smi && python3 -c 'import torch'")?;
    let said = scratch.ok("rprof run -o t -- nvidia_load");
    let tracks = tracks(scratch);
    for (name, value) in said.out.lines().map(|line| line.split_once('=').unwrap()) {
        let (theirs, (_, ours)) = (
            value.parse::<f64>().unwrap(),
            tracks.iter().find(|(track, _)| track.ends_with(&format!("/{name}"))).unwrap(),
        );
        assert!(
            ours.split(' ').any(|ours| (ours.parse::<f64>().unwrap() - theirs).abs() <= 0.02 * theirs),
            "{name}: {theirs} is not in {ours}"
        );
    }
    assert!(said.out.lines().count() >= 6 && !said.err.contains("shared"), "{said:?}");
    Ok(())
}
