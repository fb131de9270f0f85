//! Evaluates `.eh_frame` entries with gimli, on fixed storage.

use super::arch::{self, FP, RETURN, SP};
use super::{Recipe, Registers, Rule, Space};
use core::ops::Range;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, EvaluationResult, Register, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Value};

type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
type Description<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 40];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl<'a> gimli::EvaluationStorage<Bytes<'a>> for Storage {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [gimli::Piece<Bytes<'a>>; 1];
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// A rule needs a register that an earlier, simple step did not restore.
    UnknownRegister,
    Lost,
}

/// A place in a module's code, and the entry that may describe it. Addresses are the file's.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Holds the entry and its CIE, and starts at `section_address`.
    pub section: &'a [u8],
    pub section_address: u64,
    pub entry_address: u64,
    pub address: u64,
}

/// The address of the entry that an `.eh_frame_hdr` section gives for `address`.
pub fn search_header(header: &[u8], header_address: u64, address: u64) -> Option<u64> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let parsed = EhFrameHdr::new(header, gimli::LittleEndian).parse(&bases, 8).ok()?;
    parsed.table()?.lookup(address, &bases).ok()?.direct().ok()
}

impl<'a> Entry<'a> {
    fn parse(&self) -> Option<(EhFrame<Bytes<'a>>, BaseAddresses, Description<'a>)> {
        let mut section = EhFrame::new(self.section, gimli::LittleEndian);
        section.set_vendor(arch::VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(self.section_address);
        let offset = EhFrameOffset(self.entry_address.checked_sub(self.section_address)? as usize);
        let description = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        description.contains(self.address).then_some((section, bases, description))
    }

    /// The extent of the function, if the entry does cover the address.
    pub fn function(&self) -> Option<Range<u64>> {
        self.parse().map(|(_, _, description)| description.initial_address()..description.end_address())
    }

    pub(super) fn rule(&self) -> Rule {
        let Some((section, bases, description)) = self.parse() else { return Rule::Unknown };
        let mut context = UnwindContext::<usize, Storage>::new_in();
        match description.unwind_info_for_address(&section, &bases, &mut context, self.address) {
            // The aarch64 trampoline's entry, where there is one, describes only a frame record.
            Ok(_) if description.is_signal_trampoline() && cfg!(target_arch = "aarch64") => Rule::SignalReturn,
            Ok(_) if description.is_signal_trampoline() => Rule::Complex,
            Ok(row) if row.register(Register(RETURN)) == Some(RegisterRule::Undefined) => Rule::Outermost,
            Ok(row) => simplify(row).unwrap_or(Rule::Complex),
            Err(_) => Rule::Unknown,
        }
    }
}

fn simplify(row: &UnwindTableRow<usize, Storage>) -> Option<Rule> {
    let place = |register| match row.register(Register(register)) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => i16::try_from(offset).ok().filter(|offset| *offset != 0),
        _ => None,
    };
    let &CfaRule::RegisterAndOffset { register: Register(base @ (SP | FP)), offset } = row.cfa() else { return None };
    let frame_size = u32::try_from(offset).ok().filter(|size| *size <= Rule::MAX_FRAME_SIZE && place(SP) == Some(0))?;
    Some(Rule::Simple { from_fp: base == FP, frame_size, return_at: place(RETURN)?, fp_at: place(FP)? })
}

/// An expression, copied out of its section so that the space is free to be read.
#[derive(Clone, Copy)]
struct Program {
    code: [u8; 47],
    length: u8,
}

#[derive(Clone, Copy)]
enum Source {
    Undefined,
    Register(u16, i64),
    At(i64),
    Plus(i64),
    Computed { program: Program, indirect: bool },
}

/// A row of the unwind table: the caller's stack pointer, and each register that has changed.
struct Row {
    frame: Source,
    registers: [Option<Source>; arch::REGISTERS],
    is_signal_frame: bool,
}

#[inline(never)]
fn row_at(entry: &Entry) -> Option<Row> {
    let (section, bases, description) = entry.parse()?;
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = description.unwind_info_for_address(&section, &bases, &mut context, entry.address).ok()?;
    let computed = |expression: &UnwindExpression<usize>, indirect| {
        let (bytes, mut code) = (expression.get(&section).ok()?.0.slice(), [0; 47]);
        code.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Source::Computed { program: Program { code, length: bytes.len() as u8 }, indirect })
    };
    let frame = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Source::Register(register.0, *offset),
        CfaRule::Expression(expression) => computed(expression, false)?,
    };
    let mut registers = [None; arch::REGISTERS];
    for (register, rule) in row.registers() {
        let Some(place) = registers.get_mut(usize::from(register.0)) else { continue };
        *place = Some(match rule {
            RegisterRule::SameValue => Source::Register(register.0, 0),
            RegisterRule::Register(other) => Source::Register(other.0, 0),
            RegisterRule::Offset(offset) => Source::At(*offset),
            RegisterRule::ValOffset(offset) => Source::Plus(*offset),
            RegisterRule::Expression(expression) => computed(expression, true).unwrap_or(Source::Undefined),
            RegisterRule::ValExpression(expression) => computed(expression, false).unwrap_or(Source::Undefined),
            _ => Source::Undefined,
        });
    }
    Some(Row { frame, registers, is_signal_frame: description.is_signal_trampoline() })
}

/// Turns `registers` into the caller's, and tells whether the caller was interrupted by a signal.
#[cold]
#[inline(never)]
pub(super) fn step(space: &mut impl Space, address: u64, registers: &mut Registers) -> Result<bool, Failure> {
    let (_, Recipe::Cfi(entry)) = space.code(address) else { return Err(Failure::Lost) };
    let row = row_at(&entry).ok_or(Failure::Lost)?;
    let mut callee = *registers;
    if cfg!(target_arch = "x86_64") {
        callee.set(RETURN, Some(callee.pc));
    }
    let frame = evaluate(space, &callee, &row.frame, None)?;
    let mut caller = *registers;
    caller.set(SP, Some(frame));
    for (register, source) in (0..).zip(&row.registers) {
        let Some(source) = source else { continue };
        match (evaluate(space, &callee, source, Some(frame)), source) {
            (Err(failure), _) if register == RETURN => return Err(failure),
            // A slot below the stack pointer has been popped already, and a stack copy does not hold it.
            (Err(_), Source::At(offset)) if Some(frame.wrapping_add_signed(*offset)) < callee.get(SP) => {}
            (value, _) => caller.set(register, value.ok()),
        }
    }
    caller.pc = caller.get(RETURN).ok_or(Failure::UnknownRegister)?;
    *registers = caller;
    Ok(row.is_signal_frame)
}

fn evaluate(space: &mut impl Space, callee: &Registers, source: &Source, frame: Option<u64>) -> Result<u64, Failure> {
    let in_frame = |offset| frame.unwrap_or(0).wrapping_add_signed(offset);
    match *source {
        Source::Undefined => Err(Failure::Lost),
        Source::Register(register, offset) => {
            callee.get(register).map(|value| value.wrapping_add_signed(offset)).ok_or(Failure::UnknownRegister)
        }
        Source::At(offset) => space.read(in_frame(offset)).ok_or(Failure::Lost),
        Source::Plus(offset) => Ok(in_frame(offset)),
        Source::Computed { ref program, indirect } => {
            let value = run(space, callee, program, frame)?;
            if indirect { space.read(value).ok_or(Failure::Lost) } else { Ok(value) }
        }
    }
}

fn run(space: &mut impl Space, callee: &Registers, program: &Program, frame: Option<u64>) -> Result<u64, Failure> {
    let code = Bytes::new(program.code.get(..program.length.into()).unwrap_or_default(), gimli::LittleEndian);
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Evaluation::<Bytes, Storage>::new_in(code, encoding);
    evaluation.set_max_iterations(100);
    if let Some(frame) = frame {
        evaluation.set_initial_value(frame);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Failure::Lost)? {
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(callee.get(register.0).ok_or(Failure::UnknownRegister)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let word = space.read(address).ok_or(Failure::Lost)?;
                evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * u32::from(size))))
            }
            EvaluationResult::Complete => match evaluation.as_result() {
                [gimli::Piece { location: gimli::Location::Address { address }, .. }] => return Ok(*address),
                _ => return Err(Failure::Lost),
            },
            _ => return Err(Failure::Lost),
        };
    }
}
