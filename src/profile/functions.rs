//! Follows a trace's interned data from callstacks down to functions.

use super::shares::{Stack, Times};
use crate::perfetto::proto::InternedData;
use crate::perfetto::{CUT_FRAME, OMITTED_FRAME};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Times are in nanoseconds of CPU.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// The file name of the executable or library.
    pub library: String,
    /// With this function innermost.
    pub self_time: u64,
    /// With it anywhere on the stack.
    pub total_time: u64,
}

#[derive(Default)]
pub struct Functions {
    names: FxHashMap<u64, Arc<str>>,
    path_parts: FxHashMap<u64, Arc<str>>,
    libraries: FxHashMap<u64, Arc<str>>,
    /// The mappings and source files that belong to the system or to an installed package.
    installed: [FxHashSet<u64>; 2],
    /// By function.
    is_own: Vec<bool>,
    /// Each function's name and library, by its number.
    all: Vec<(Arc<str>, Arc<str>)>,
    numbers: FxHashMap<(Arc<str>, Arc<str>), u32>,
    frames: FxHashMap<u64, u32>,
    stacks: FxHashMap<u64, Stack>,
}

fn is_installed(path: &str) -> bool {
    let places = [
        "/[",
        "/usr/lib",
        "/usr/include",
        "/usr/local/cuda",
        "/usr/local/nvidia",
        "/lib/",
        "/lib64/",
        "/opt/rocm",
        "/opt/intel",
        "/rustc/",
        "<frozen ",
    ];
    let packages = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python3",
        "/libpython3",
        "/bin/python",
        "/libcuda",
        "/libcupti",
        "/libcublas",
        "/libcudnn",
        "/libcufft",
        "/libnccl",
        "/libnvidia",
        "/libtorch",
        "/libOpenCL",
        "/libpocl",
        "/libintelocl",
        "/libsycl",
        "/libur_",
        "/libtbb",
    ];
    places.iter().any(|place| path.starts_with(place)) || packages.iter().any(|package| path.contains(package))
}

/// What a compiler or a static runtime has put into the program on the way to a GPU, or rprof has made up.
fn is_glue(name: &str) -> bool {
    let is_api = ["cuda", "hip"]
        .iter()
        .any(|api| name.strip_prefix(api).is_some_and(|rest| rest.starts_with(char::is_uppercase)));
    is_api
        || name.ends_with("@plt")
        || name == "_start"
        || ["[", "__cuda", "__device_stub", "__wrapper__device_stub", "libcudart_static", "sycl::"]
            .iter()
            .any(|it| name.starts_with(it))
}

impl Functions {
    pub fn intern(&mut self, data: &InternedData) {
        self.names.extend(data.function_names.iter().map(|name| (name.iid, name.text.as_str().into())));
        self.path_parts.extend(data.mapping_paths.iter().map(|part| (part.iid, part.text.as_str().into())));
        for mapping in &data.mappings {
            let mut parts = mapping.path_string_ids.iter().rev().filter_map(|part| self.path_parts.get(part));
            let name = match (parts.next(), parts.next()) {
                // Many packages have an `__init__.py` or a `utils.py`.
                (Some(file), Some(folder)) if file.ends_with(".py") => format!("{folder}/{file}").into(),
                (file, _) => file.cloned().unwrap_or_default(),
            };
            self.libraries.insert(mapping.iid, name);
            let parts = mapping.path_string_ids.iter().filter_map(|part| self.path_parts.get(part));
            self.installed[0]
                .extend(is_installed(&parts.flat_map(|part| ["/", part]).collect::<String>()).then_some(mapping.iid));
        }
        self.installed[1].extend(data.source_paths.iter().filter(|path| is_installed(&path.text)).map(|path| path.iid));
        for frame in &data.frames {
            let text = |table: &FxHashMap<u64, Arc<str>>, iid| table.get(&iid).cloned().unwrap_or_default();
            let key = (text(&self.names, frame.function_name_id), text(&self.libraries, frame.mapping_id));
            let number = self.numbers.entry(key).or_insert_with_key(|key| {
                let [mappings, files] = &self.installed;
                let is_installed =
                    mappings.contains(&frame.mapping_id) || frame.source_path_iid.is_some_and(|it| files.contains(&it));
                self.is_own.push(!is_installed && !is_glue(&key.0));
                self.all.push(key.clone());
                self.all.len() as u32 - 1
            });
            self.frames.insert(frame.iid, *number);
        }
        for callstack in &data.callstacks {
            let functions = callstack.frame_ids.iter().filter_map(|frame| self.frames.get(frame).copied());
            self.stacks.insert(callstack.iid, functions.collect());
        }
    }

    pub fn name(&self, iid: u64) -> &str {
        self.names.get(&iid).map_or("", |name| name)
    }

    /// A function's name and library.
    pub fn titles(&self, number: u32) -> [String; 2] {
        let (name, library) = &self.all[number as usize];
        [name, library].map(|text| text.to_string())
    }

    pub fn all(&self) -> &[(Arc<str>, Arc<str>)] {
        &self.all
    }

    pub fn stack(&self, callstack: u64) -> Option<Stack> {
        self.stacks.get(&callstack).cloned()
    }

    pub fn name_and_library(&self, function: u32) -> (Arc<str>, Arc<str>) {
        self.all[function as usize].clone()
    }

    /// The innermost function that the program's authors have written, as far as paths and names tell.
    pub fn innermost_own(&self, stack: &[u32]) -> Option<u32> {
        // nvcc gives each kernel a host function of its name, which only calls the stub.
        let is_stub =
            |at: usize| stack.get(at + 1).is_some_and(|next| self.all[*next as usize].0.contains("__device_stub"));
        (0..stack.len()).rfind(|at| self.is_own[stack[*at] as usize] && !is_stub(*at)).map(|at| stack[at])
    }

    pub fn forget_stacks(&mut self) {
        self.stacks.clear();
    }

    /// If the stack is cut, the library of the last frame that was found.
    pub fn cut_in(&self, stack: &[u32]) -> Option<&str> {
        let is = |function: &u32, name| &*self.all[*function as usize].0 == name;
        stack.first().filter(|outermost| is(outermost, CUT_FRAME))?;
        // Python frames are found beyond the cut too.
        let gap = stack.iter().position(|function| is(function, OMITTED_FRAME)).unwrap_or(0);
        Some(&self.all[*stack.get(gap + 1)? as usize].1)
    }

    pub fn with_times(&self, times: &Times, scale: f64) -> Vec<Function> {
        let function = |(number, time): (&u32, &super::shares::Time)| {
            let (name, library) = &self.all[*number as usize];
            let [self_time, total_time] = [time.own, time.total].map(|time| (time * scale).round() as u64);
            Function { name: name.to_string(), library: library.to_string(), self_time, total_time }
        };
        let mut functions: Vec<_> = times.iter().map(function).collect();
        functions.sort_by(|a, b| {
            (b.self_time, b.total_time, &a.name, &a.library).cmp(&(a.self_time, a.total_time, &b.name, &b.library))
        });
        functions
    }
}
