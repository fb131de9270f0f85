//! The device registry: real PoCL and ROCm-SMI, and stand-ins for NVIDIA's libraries that are built on its headers.

use crate::gpus::{ROCM_7, needs_rocm_7, tracks};
use crate::support::{CACHE, Outcome, PROJECT, Scratch, assert_has, tests, wait_until};
use rprof::perfetto::proto::gpu::Use;
use rprof::profile::Profile;
use serde_json::{Value, json};

tests! {
    the_cpu_is_one_device_to_the_kernel_and_to_pocl,
    amd_cards_have_their_partitions_and_rocm_smis_numbers,
    another_jobs_amd_card_is_left_out,
    accelerators_come_from_their_class,
    each_card_is_one_device_however_many_apis_see_it,
    a_library_that_aborts_stalls_or_fails_costs_only_its_own_facts,
    a_run_has_the_same_devices_whether_kernels_or_counters_come_first,
    gpm_activity_joins_the_tracks,
    level_zero_is_said_not_to_be_traced,
    nvidias_cards_agree_with_nvidia_smi,
}

/// Whatever OpenCL this machine has stays out of a made-up one.
const NO_OPENCL: &str = "export OCL_ICD_VENDORS=/nowhere;";

fn listing(scratch: &Scratch, before: &str, options: &str) -> Value {
    serde_json::from_str(&scratch.ok(&format!("{before} rprof devices --format json {options}")).out).unwrap()
}

#[track_caller]
fn assert_facts(device: &Value, expected: Value) {
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&device[key], value, "{key} of {device:#}"));
}

/// A line for each device and sub-device, with its handles.
fn outline(listing: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let line = |label: String, device: &Value| {
        let handle = |it: &Value| format!(" {}:{}", it["backend"].as_str().unwrap(), it["index"]);
        label + &list(&device["handles"]).iter().map(handle).collect::<String>()
    };
    let lines = |card: &Value| {
        let parts = list(&card["sub_devices"]).into_iter();
        let parts = parts.map(|part| line(format!("{}.{}", card["index"], part["index"]), &part));
        [line(card["index"].to_string(), card)].into_iter().chain(parts).collect::<Vec<_>>()
    };
    list(&listing["devices"]).iter().flat_map(lines).collect()
}

fn needs_made_up_machine(scratch: &Scratch) -> Outcome {
    scratch.needs("a mount namespace and no NVIDIA card", "test ! -e /dev/nvidiactl && unshare -r fake-amdgpu -- true")
}

/// Builds the stand-ins, and `nvidia`, which runs a command among them and the driver's device file.
fn make_up_nvidia(scratch: &Scratch, sources: &[(&str, &str)]) -> Outcome {
    needs_made_up_machine(scratch)?;
    let headers = format!("-I{CACHE}/nvidia/nvidia/cu13/include -I{CACHE}/nvml/nvidia/cu13/include");
    scratch.needs(
        "NVIDIA's and Khronos's headers, which scripts/test installs",
        &format!("gcc -E {headers} -include nvml.h -include cuda.h -include CL/cl.h - </dev/null >/dev/null"),
    )?;
    for (source, output) in sources {
        let kind = if output.starts_with("lib") { "-shared -fPIC" } else { "-L. -l:libcuda.so.1 -l:libcupti.so.13" };
        scratch.ok(&format!("gcc -O1 -falign-functions=16 -w {headers} {PROJECT}/tests/workloads/devices/{source}.c -o {output} {kind} -ldl"));
    }
    let script = format!(
        "set -e; mkdir -p dev; mount -t tmpfs none dev; cp -d /dev/{{fd,std*}} dev; mkdir dev/shm; mount --rbind /dev/shm dev/shm
        touch dev/nvidiactl; for file in null zero urandom; do touch dev/$file; mount --bind /dev/$file dev/$file; done
        mount --rbind dev /dev; {NO_OPENCL} LD_LIBRARY_PATH=$PWD exec \"$@\""
    );
    std::fs::write(scratch.path("nvidia"), script).unwrap();
    Ok(())
}

const NVIDIA: &str = "unshare -rm bash nvidia";
const NVML: (&str, &str) = ("nvml", "libnvidia-ml.so.1");
const CUDA: (&str, &str) = ("cuda", "libcuda.so.1");

fn the_cpu_is_one_device_to_the_kernel_and_to_pocl(scratch: &Scratch) -> Outcome {
    scratch.needs("PoCL", "test -e /etc/OpenCL/vendors/pocl.icd")?;
    let found = listing(scratch, "export OCL_ICD_VENDORS=pocl.icd;", "--type cpu");
    let said = |command: &str| scratch.ok(command).out.trim().parse::<u64>().unwrap();
    let (cpu, memory) = (&found["devices"][0], said("getconf _PHYS_PAGES") * said("getconf PAGESIZE"));
    assert_facts(&found, json!({"format_version": 1, "counts": {"cpu": 1}}));
    assert_facts(
        cpu,
        json!({"type": "cpu", "compute_units": said("getconf _NPROCESSORS_ONLN"), "memory_bytes": memory}),
    );
    assert_facts(
        &cpu["handles"][0],
        json!({"backend": "OpenCL", "index": 0, "platform": "Portable Computing Language"}),
    );
    for line in scratch.ok("lscpu -B --caches=LEVEL,ONE-SIZE | tail -n +2").out.lines() {
        let numbers: Vec<u64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let is_it = |cache: &Value| cache["level"] == numbers[0] && cache["bytes"] == numbers[1];
        assert!(cpu["caches"].as_array().unwrap().iter().any(is_it), "{line}: {cpu:#}");
    }
    assert_has(&scratch.run("rprof devices --type fpga").err, &["cpu, gpu, accelerator"]);
    Ok(())
}

fn amd_cards_have_their_partitions_and_rocm_smis_numbers(scratch: &Scratch) -> Outcome {
    needs_made_up_machine(scratch)?;
    needs_rocm_7(scratch)?;
    let machine = format!("{ROCM_7} {NO_OPENCL} fake-amdgpu --gpus 3 --model mi300x,mi210 --partition DPX --");
    let found = listing(scratch, &machine, "--type gpu");
    let expected = ["0", "0.0 ROCm-SMI:0", "0.1 ROCm-SMI:1", "1 ROCm-SMI:2", "2", "2.0 ROCm-SMI:3", "2.1 ROCm-SMI:4"];
    assert_eq!((outline(&found), &found["counts"]), (expected.map(String::from).into(), &json!({"gpu": 3})));
    let caches = json!([
        {"level": 1, "holds": "data", "bytes": 32 << 10},
        {"level": 1, "holds": "instructions", "bytes": 64 << 10},
        {"level": 2, "holds": "data", "bytes": 4 << 20},
    ]);
    let card = json!({
        "name": "AMD Instinct MI300X", "vendor": "AMD", "driver_version": "6.10.5", "architecture": "gfx942",
        "compute_units": 304, "xccs": 8, "memory_bytes": 192_u64 << 30, "caches": caches, "numa_node": 0,
        "aspects": ["fp16", "fp64", "atomics", "unified_memory"], "pci_address": "0000:12:00.0", "kfd_node": null,
        "partition_mode": "DPX/NPS1",
    });
    assert_facts(&found["devices"][2], card);
    let half = json!({"compute_units": 152, "xccs": 4, "memory_bytes": 96_u64 << 30, "kfd_node": 5});
    assert_facts(&found["devices"][2]["sub_devices"][1], half);
    assert_facts(&found["devices"][1], json!({"architecture": "gfx90a", "compute_units": 104, "kfd_node": 3}));

    let narrow = "import pty; pty.spawn(['sh', '-c', 'stty cols 64 rows 9; rprof devices'])";
    let text = scratch.ok(&format!("{machine} python3 -c \"{narrow}\" </dev/null")).out;
    assert!(text.lines().all(|line| line.chars().count() <= 64), "{text}");
    assert_has(
        &text,
        &["GPU 2: AMD Instinct MI300X", "304 compute units, 8 XCCs", "GPU 2.1 ", "1 CPU, 3 GPUs, 0 accel"],
    );
    let rows = scratch.ok(&format!("{machine} rprof devices --format csv")).out;
    assert_has(&rows, &["device,compute_units,xccs,memory_bytes,", "\nGPU 2.1,152,4,103079215104,"]);
    Ok(())
}

fn another_jobs_amd_card_is_left_out(scratch: &Scratch) -> Outcome {
    needs_made_up_machine(scratch)?;
    let hide = "rm /sys/class/kfd/kfd/topology/nodes/1/properties; exec \"$@\"";
    let found =
        listing(scratch, &format!("{NO_OPENCL} ROCM_PATH=/nowhere fake-amdgpu --gpus 2 -- sh -c '{hide}' -"), "");
    assert_eq!(found["counts"]["gpu"], 1, "{found:#}");
    assert_facts(&found["devices"][1], json!({"index": 0, "pci_address": "0000:11:00.0"}));
    Ok(())
}

fn accelerators_come_from_their_class(scratch: &Scratch) -> Outcome {
    needs_made_up_machine(scratch)?;
    let found = listing(scratch, &format!("{NO_OPENCL} fake-amdgpu --gpus 0 --npus 2 --"), "");
    assert_facts(&found, json!({"counts": {"cpu": 1, "gpu": 0, "accelerator": 2}, "problems": []}));
    let npu = json!({"type": "accelerator", "index": 1, "name": "RyzenAI-npu4", "vendor": "AMD", "pci_address": "0000:61:00.1"});
    assert_facts(&found["devices"][2], npu);
    assert_facts(&found["devices"][2]["handles"][0], json!({"backend": "accel", "index": 1, "platform": "amdxdna"}));
    Ok(())
}

fn each_card_is_one_device_however_many_apis_see_it(scratch: &Scratch) -> Outcome {
    make_up_nvidia(scratch, &[NVML, CUDA, ("runtimes", "libOpenCL.so.1"), ("runtimes", "libamdhip64.so")])?;
    let machine = format!("CUDA_VISIBLE_DEVICES=2,4 unshare -r fake-amdgpu --gpus 2 -- {NVIDIA}");
    let found = listing(scratch, &machine, "--type gpu");
    let lines = outline(&found).join(",").replace(" ROCm-SMI:0", "").replace(" ROCm-SMI:1", "");
    let nvidia = "0 NVML:0 OpenCL:1,1 NVML:1,1.0,1.1 CUDA:1,2 NVML:2 CUDA:0 OpenCL:0";
    assert_eq!(lines, format!("{nvidia},3,4 HIP:0 OpenCL:2,5 OpenCL:3,6 OpenCL:4,7 OpenCL:5"));
    assert_has(&found["problems"].to_string(), &["OpenCL: it gives no address for its NVIDIA H100"]);
    let card = json!({
        "name": "NVIDIA H100", "vendor": "NVIDIA", "driver_version": "580.1", "architecture": "sm_90",
        "compute_units": 132, "memory_bytes": 80_u64 << 30, "caches": [{"level": 2, "holds": "both", "bytes": 50 << 20}],
        "aspects": ["fp16", "fp64", "atomics", "unified_memory"], "pci_address": "0001:a2:02.0",
        "uuid": "f2010203-0405-0607-0809-0a0b0c0d0e0f", "partition_mode": null,
    });
    assert_facts(&found["devices"][2], card);
    assert_eq!(found["devices"][2]["handles"][1]["version"], "13.1");
    assert_facts(&found["devices"][1], json!({"partition_mode": "MIG", "compute_units": null}));
    assert_facts(
        &found["devices"][1]["sub_devices"][0],
        json!({"name": "NVIDIA H100 MIG 3g.40gb", "compute_units": 60}),
    );
    assert_facts(&found["devices"][5], json!({"vendor": "Intel", "pci_address": "0004:05:06.7", "aspects": ["fp16"]}));

    // With no management library the runtime's count holds, and with no device there it is 0.
    let without = "rm -f libnvidia-ml.so.1 libOpenCL.so.1 libamdhip64.so; CUDA_VISIBLE_DEVICES";
    let counts =
        ["2,0", ""].map(|it| listing(scratch, &format!("{without}={it} {NVIDIA}"), "")["counts"]["gpu"].clone());
    assert_eq!(counts, [2, 0]);
    Ok(())
}

fn a_library_that_aborts_stalls_or_fails_costs_only_its_own_facts(scratch: &Scratch) -> Outcome {
    make_up_nvidia(scratch, &[NVML, CUDA])?;
    for (fault, options, problem) in [
        ("abort", "", "CUDA: the library crashed"),
        ("fail", "", "CUDA: cuInit failed with error 803"),
        ("stall", "--timeout 3s", "CUDA: the library did not answer in time"),
    ] {
        let finished = scratch.ok(&format!("ulimit -c 0; CUDA_FAULT={fault} {NVIDIA} rprof devices {options}"));
        assert_has(&finished.out, &["GPU 2: NVIDIA H100", "1 CPU, 3 GPUs"]);
        assert!(finished.err.contains(problem) && finished.err.lines().count() == 1, "{finished:?}");
    }
    scratch.ok("for pid in $(cat cuda-clients); do test ! -e /proc/$pid; done");
    Ok(())
}

fn a_run_has_the_same_devices_whether_kernels_or_counters_come_first(scratch: &Scratch) -> Outcome {
    make_up_nvidia(scratch, &[NVML, CUDA, ("cupti", "libcupti.so.13"), ("kernels", "kernels")])?;
    let wait_for = |reached: &dyn Fn(&Profile) -> bool| {
        wait_until(|| Profile::read(&scratch.path("t")).is_ok_and(|profile| reached(&profile)))
    };
    for kernels_first in [false, true] {
        scratch.ok(&format!("rm -f t client cuda-clients; ! {kernels_first} || touch poller-waits"));
        let machine = format!("CUDA_VISIBLE_DEVICES=4,2,3 exec unshare -r fake-amdgpu -- {NVIDIA}");
        let mut running = scratch.start(&format!("{machine} rprof run -o t -- sh -c 'read go; ./kernels'"));
        wait_for(&|profile| kernels_first || profile.gpus.len() == 4);
        running.type_line("");
        wait_for(&|profile| profile.gpu_work.devices.len() == 3);
        scratch.ok("rm -f poller-waits");
        wait_for(&|profile| profile.gpus.iter().filter(|gpu| gpu.usage() == Use::Used).count() == 2);
        wait_for(&|profile| profile.gpus.len() == 4);
        let (summary, profile) = (running.finish().err, scratch.profile("t"));

        let devices = profile.gpu_work.devices.values();
        let devices: Vec<_> = devices.map(|it| (&*it.label, &*it.known_as[0], it.compute / 2, it.idle > 0)).collect();
        let expected =
            [("GPU 2", "CUDA device 1", 2), ("GPU 1.0", "CUDA device 2", 3), ("GPU 1.1", "CUDA device 0", 1)];
        assert_eq!(devices, expected.map(|(label, known_as, time)| (label, known_as, time * 1_000_000, true)));
        assert!(summary.contains("GPU 1 NVIDIA H100: ") && !summary.contains("not traced"), "{summary}");
        let [groups] = scratch.query("t", ["select name from track where name like 'GPU %:%' order by 1"]);
        let instances = ["GPU 1.0: NVIDIA H100 MIG 3g.40gb", "GPU 1.1: NVIDIA H100 MIG 1g.10gb"];
        let cards = ["GPU 1: NVIDIA H100", "GPU 2: NVIDIA H100", "GPU 3: AMD Instinct MI210"];
        assert_eq!(groups, [&["GPU 0: NVIDIA H100"][..], &instances, &cards].concat());
        // Only the program has initialised CUDA.
        scratch.ok("cmp client cuda-clients");
    }
    Ok(())
}

fn gpm_activity_joins_the_tracks(scratch: &Scratch) -> Outcome {
    make_up_nvidia(scratch, &[NVML])?;
    let running = scratch.start(&format!("exec {NVIDIA} rprof run -o t -- cat"));
    wait_until(|| scratch.path("gpm-was-read").exists());
    scratch.ok("rm gpm-was-read");
    wait_until(|| scratch.path("gpm-was-read").exists());
    running.finish();
    let mut tracks = tracks(scratch);
    tracks.retain(|name, _| !name.ends_with("usy") && !name.ends_with("VRAM used"));
    let expected = [
        ("SM active", "71"),
        ("Tensor active", "42"),
        ("DRAM bandwidth", "23"),
        ("NVLink received", "524288"),
        ("NVLink sent", "262144"),
    ];
    assert_eq!(tracks, expected.map(|(name, value)| (format!("GPU 2: NVIDIA H100/{name}"), value.into())).into());
    Ok(())
}

fn level_zero_is_said_not_to_be_traced(scratch: &Scratch) -> Outcome {
    scratch.ok(
        "cp $WORKLOADS/plugins/libalpha.so libze_intel_gpu.so.1.6.3; cp libze_intel_gpu.so.1.6.3 libze_loader.so.1",
    );
    let summary = |library: &str| {
        scratch.ok(&format!("rprof run -o t -- python3 -Sc 'import ctypes; ctypes.CDLL(\"./{library}\")'")).err
    };
    assert_has(&summary("libze_intel_gpu.so.1.6.3"), &["GPU kernels not traced: Level Zero"]);
    assert!(!summary("libze_loader.so.1").contains("Level Zero"));
    Ok(())
}

fn nvidias_cards_agree_with_nvidia_smi(scratch: &Scratch) -> Outcome {
    scratch.needs("an NVIDIA GPU", "nvidia-smi")?;
    let found = listing(scratch, "", "--type gpu");
    let theirs = scratch.ok("nvidia-smi --format=csv,noheader --query-gpu=index,name,uuid,driver_version").out;
    for (line, card) in theirs.lines().zip(0..) {
        let text = |key: &str| found["devices"][card][key].to_string().replace('"', "");
        assert_eq!(
            line,
            format!("{}, {}, GPU-{}, {}", text("index"), text("name"), text("uuid"), text("driver_version"))
        );
    }
    assert_has(&outline(&found).join(","), &["CUDA:0"]);
    Ok(())
}
