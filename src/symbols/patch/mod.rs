//! Decides which functions of a binary to patch, and how. The library only applies the [`crate::wire::plan`].

pub(super) mod aarch64;
mod frame;
mod references;
mod x86_64;

use super::binary::{Binary, Elf};
use super::{Table, debug_file, names};
use crate::wire::plan::{Header, MARK, Plain, Stub};
use crate::wire::{MAX_NAME_BYTES, is_library};
use object::{Architecture, Object, ObjectSymbol};
use references::{Reference, References};
use regex_lite::Regex;
use std::ops::Range;

const ENTER_HOOK: &str = "__cyg_profile_func_enter";

/// Why a function is left alone.
pub type Reason = &'static str;
const TOO_SHORT: Reason = "it is shorter than a jump";
const JUMPED_INTO: Reason = "a jump leads into its first bytes";
const UNMOVABLE: Reason = "its first instructions cannot be moved";
const NOT_CALLED: Reason = "it is not entered by an ordinary call";
const NO_FRAME: Reason = "it has no unwind information";
const NO_SIZE: Reason = "its symbol has no size";
const INDIRECT: Reason = "it only picks an implementation (ifunc); name those";
const RETURNS_TWICE: Reason = "it returns twice, or on another stack";
const SEES_CALLER: Reason = "it depends on its return address";
const SYSTEM: Reason = "the loader, the unwinder or rprof depends on it";
const VECTOR: Reason = "it has a calling convention of its own";

/// What `--functions` and `--exclude` say.
#[derive(Clone, Default)]
pub struct Selection {
    pub wanted: Vec<Regex>,
    pub excluded: Vec<Regex>,
}

#[derive(Default)]
pub struct Plan {
    pub header: Header,
    /// The stubs, and then their names.
    pub body: Vec<u8>,
    pub skipped: Vec<(String, Reason)>,
    /// For each of [`Selection::wanted`]: whether it matched a function that is not excluded.
    pub matched: Vec<bool>,
}

struct Function {
    name: String,
    symbol: String,
    extent: Range<u64>,
    refusal: Option<Reason>,
}

/// What the two instruction sets do each in their way.
trait Machine {
    /// The bytes that the jump to a stub takes.
    fn jump_bytes(&self) -> u64;
    /// Tells of each address that the code at `start` refers to.
    fn scan(&self, start: u64, code: &[u8], found: &mut dyn FnMut(Reference));
    /// `code` starts with the function, and may go on past its end.
    fn relocate(&self, function: &Range<u64>, code: &[u8]) -> Result<Stub, Reason>;
    /// Whether the code starts as `-fpatchable-function-entry` makes it, which unwind information may leave out.
    fn starts_with_nop(&self, code: &[u8]) -> bool;
    fn reads_return_address(&self, start: u64, code: &[u8], rows: &[frame::Row]) -> bool;
    /// The state of the stack at a function's first instruction.
    fn at_entry(&self) -> (u16, i64);
}

/// Fills in a stub's code.
struct Assembler {
    stub: Stub,
    length: usize,
}

impl Assembler {
    fn new(function: u64, patch_at: usize, original: &[u8]) -> Self {
        let mut stub = Stub { patch_at: patch_at as u8, ..Stub::new(function) };
        stub.original[..original.len()].copy_from_slice(original);
        Self { stub, length: 0 }
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), Reason> {
        self.stub.code.get_mut(self.length..self.length + bytes.len()).ok_or(UNMOVABLE)?.copy_from_slice(bytes);
        self.length += bytes.len();
        Ok(())
    }

    fn fix(&mut self, fixup: u8) -> Result<(), Reason> {
        self.stub.fixups.iter_mut().find(|free| **free == 0).map(|free| *free = fixup).ok_or(UNMOVABLE)
    }

    /// What follows runs with the stack as it is at `address` in the function.
    fn step(&mut self, address: u64) -> Result<(), Reason> {
        let step = [self.length as u8, (address - self.stub.function) as u8];
        self.stub.steps.iter_mut().find(|free| free[0] == 0).map(|free| *free = step).ok_or(UNMOVABLE)
    }
}

/// These load libraries and find symbols on behalf of whoever called them.
fn asks_for_caller(symbol: &str) -> bool {
    ["dlopen", "dlmopen", "dlsym", "dlvsym", "dl_iterate_phdr"].contains(&symbol)
}

/// Its garbage collector, as Go's, finds what a frame holds by the return address.
fn is_ocaml(symbol: &str) -> bool {
    symbol.strip_prefix("caml").is_some_and(|rest| rest.starts_with(|next: char| next == '_' || next.is_uppercase()))
}

fn refusal_by_name(symbol: &str) -> Option<Reason> {
    const TWICE: [&str; 9] =
        ["setjmp", "sigsetjmp", "vfork", "getcontext", "setcontext", "swapcontext", "clone", "clone3", "start_context"];
    // The library calls these itself, also as it takes a sample.
    const OURS: [&str; 10] = [
        "PyGILState_GetThisThreadState",
        "Py_IsFinalizing",
        "PyThread_tss_get",
        "pthread_getspecific",
        "errno_location",
        "getauxval",
        "mcount",
        "fentry__",
        "init",
        "fini",
    ];
    const FAMILIES: [&str; 9] = [
        "_Unwind_",
        "uw_",
        "__unw_",
        "__cyg_profile_",
        "__x86_indirect_",
        "__x86_return_",
        "__llvm_retpoline",
        "__morestack",
        "OUTLINED_FUNCTION_",
    ];
    let bare = symbol.trim_start_matches('_');
    if TWICE.contains(&bare) {
        Some(RETURNS_TWICE)
    } else if asks_for_caller(symbol) || is_ocaml(symbol) {
        Some(SEES_CALLER)
    } else {
        let is_ours = OURS.contains(&bare) && !["init", "fini"].contains(&symbol);
        (is_ours || FAMILIES.iter().any(|family| symbol.starts_with(family))).then_some(SYSTEM)
    }
}

impl Selection {
    /// The functions to patch, by rising address, and the starts of all.
    fn choose(&self, table: &Table, matched: &mut [bool]) -> (Vec<Function>, Vec<u64>) {
        let (all, mut chosen) = (table.all(), Vec::new());
        for aliases in all.chunk_by(|a, b| a.0.address == b.0.address) {
            let has_suffix = |suffix| aliases.iter().any(|(_, name)| name.split('.').skip(1).any(|it| it == suffix));
            // The rarely run end of a function is jumped to, and is timed with the rest.
            if has_suffix("cold") {
                continue;
            }
            let names: Vec<_> = aliases.iter().map(|(_, symbol)| names::readable(symbol)).collect();
            let is_match = |regex: &Regex| names.iter().any(|name| regex.is_match(name));
            let first = names.iter().position(|name| self.wanted.iter().any(|regex| regex.is_match(name)));
            let Some(first) = first.filter(|_| !self.excluded.iter().any(is_match)) else { continue };
            matched.iter_mut().zip(&self.wanted).for_each(|(matched, regex)| *matched = *matched || is_match(regex));

            let (start, size) = (aliases[0].0.address, aliases.iter().map(|(it, _)| it.size).max().unwrap_or(0));
            let refusal = aliases.iter().find_map(|(symbol, name)| {
                let by_kind = symbol.is_indirect.then_some(INDIRECT).or(symbol.has_own_convention.then_some(VECTOR));
                by_kind.or_else(|| refusal_by_name(name.split('@').next()?))
            });
            chosen.push(Function {
                // The compiler has split this off, and inlined the start in some callers: the two differ in calls.
                name: names[first].clone() + if has_suffix("part") { " [part]" } else { "" },
                symbol: aliases[first].1.to_owned(),
                extent: start..start.saturating_add(size.into()),
                refusal: refusal.or((size == 0).then_some(NO_SIZE)),
            });
        }
        let mut starts: Vec<_> = all.iter().map(|(symbol, _)| symbol.address).collect();
        starts.dedup();
        (chosen, starts)
    }

    pub fn plan(&self, binary: &Binary) -> Plan {
        let header = Header { mark: MARK, ..Header::default() };
        let mut plan = Plan { header, matched: vec![false; self.wanted.len()], ..Plan::default() };
        let Some(elf) = binary.elf().filter(|_| !is_library(binary.name().as_bytes())) else { return plan };
        let machine: &dyn Machine = match elf.architecture() {
            Architecture::X86_64 => &x86_64::X86_64,
            Architecture::Aarch64 => &aarch64::Aarch64,
            _ => return plan,
        };
        let table = debug_file::symbols(binary);
        let (functions, starts) = self.choose(&table, &mut plan.matched);
        if functions.is_empty() {
            return plan;
        }
        let references = References::of(&elf, machine, &starts, &functions);
        let is_system = ["ld-", "libgcc_s.", "libunwind"].iter().any(|start| binary.name().starts_with(start));
        let refusal = is_system.then_some(SYSTEM).or(binary.is_go().then_some(SEES_CALLER));
        let checks =
            Checks { binary, machine, references, entry: elf.entry(), is_instrumented: mentions(&elf, ENTER_HOOK) };
        let mut names = Vec::<u8>::new();
        for function in functions {
            match function.refusal.or(refusal).map_or_else(|| checks.stub(&function), Err) {
                Ok(stub) => {
                    let text = &function.name.as_bytes()[..function.name.len().min(MAX_NAME_BYTES)];
                    let stub = Stub { text_start: names.len() as u32, text_length: text.len() as u16, ..stub };
                    plan.body.extend(stub.bytes());
                    names.extend(text);
                }
                Err(reason) => {
                    tracing::debug!("{} is not patched: {reason}", function.symbol);
                    plan.skipped.push((function.name, reason));
                }
            }
        }
        let Range { start: lowest, end: highest } = references::reach(&elf);
        let (stubs, announces) = (plan.body.len() / size_of::<Stub>(), mentions(&elf, "__gmon_start__").into());
        plan.header =
            Header { stubs: stubs as u64, name_bytes: names.len() as u64, lowest, highest, announces, ..header };
        plan.body.extend(names);
        plan
    }
}

fn mentions(elf: &Elf, name: &str) -> bool {
    elf.dynamic_symbols().chain(elf.symbols()).any(|symbol| symbol.name() == Ok(name))
}

struct Checks<'a> {
    binary: &'a Binary,
    machine: &'a dyn Machine,
    references: References,
    entry: u64,
    /// Each function of a build with `-finstrument-functions` reads its return address, only to hand it to the hooks.
    is_instrumented: bool,
}

impl Checks<'_> {
    fn stub(&self, Function { extent, .. }: &Function) -> Result<Stub, Reason> {
        let code = self.binary.bytes_from(extent.start).ok_or(NO_SIZE)?;
        let own = code.get(..(extent.end - extent.start) as usize).ok_or(NO_SIZE)?;
        let rows = frame::rows(self.binary, extent.start);
        // An entry point may say only after its first instruction that it has no caller.
        if extent.start == self.entry || rows.iter().any(|row| !row.has_caller) {
            return Err(NOT_CALLED);
        }
        match rows.first() {
            Some(first) if first.frame != Some(self.machine.at_entry()) => return Err(NOT_CALLED),
            None if !self.machine.starts_with_nop(own) => return Err(NO_FRAME),
            _ => {}
        }
        if self.references.sees_caller(extent.start)
            || !self.is_instrumented && self.machine.reads_return_address(extent.start, own, &rows)
        {
            return Err(SEES_CALLER);
        }
        let stub = self.machine.relocate(extent, code)?;
        let patch_end = extent.start + u64::from(stub.patch_at) + self.machine.jump_bytes();
        if self.references.enters(extent.start..patch_end) { Err(JUMPED_INTO) } else { Ok(stub) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_give_a_stub_within_its_bounds_or_a_reason() {
        let (mut random, mut stubs) = (fastrand::Rng::with_seed(4), 0);
        for machine in [&x86_64::X86_64 as &dyn Machine, &aarch64::Aarch64].into_iter().cycle().take(100_000) {
            let code: Vec<_> = (0..random.usize(..24)).map(|_| random.u8(..)).collect();
            let function = 0x1000..0x1000 + random.u64(..=code.len() as u64);
            machine.scan(function.start, &code, &mut |_| {});
            let Ok(stub) = machine.relocate(&function, &code) else { continue };
            let displaced = &code[stub.patch_at.into()..][..machine.jump_bytes() as usize];
            assert!(stub.original.starts_with(displaced));
            assert!(stub.fixups.iter().all(|fixup| usize::from(fixup & !Stub::ABSOLUTE) + 4 <= stub.code.len()));
            assert!(
                (0..64).all(|offset| stub.origin(offset).is_some_and(|at| at - function.start <= code.len() as u64))
            );
            stubs += 1;
        }
        assert!(stubs > 10_000, "{stubs}");
    }
}
