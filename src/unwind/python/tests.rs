//! The walk over a made-up process: one native frame of the evaluator, under one of `main`.

use super::*;
use crate::unwind::{Recipe, Rule, arch};
use std::collections::BTreeMap;

const EVALUATOR: u64 = 0x5000;
const MAIN: u64 = 0x9000;
const STACK: u64 = 0x7000_0000;
const STATE: u64 = 0x10_0000;
const CODE_TYPE: u64 = 0x6000;
const FRAME: u64 = 0x20_0000;
const CODE: u64 = 0x30_0000;

struct Native;

impl Space for Native {
    fn read(&mut self, _: u64) -> Option<u64> {
        Some(MAIN)
    }

    fn code(&self, address: u64) -> (Frame, Recipe<'_>) {
        let (module, rule) = match address {
            EVALUATOR => (1, Rule::Simple { from_fp: false, frame_size: 512, return_at: -8, fp_at: 0 }),
            _ => (2, Rule::Outermost),
        };
        (Frame::InModule { module, address }, Recipe::Rule(rule))
    }

    fn epoch(&self) -> u64 {
        0
    }
}

#[derive(Clone, Default)]
struct Heap {
    words: BTreeMap<u64, u64>,
    told: BTreeMap<u64, String>,
}

impl Memory for Heap {
    fn word(&mut self, address: u64) -> Option<u64> {
        assert_eq!(address % 8, 0);
        (STATE..STACK + 512).contains(&address).then(|| self.words.get(&address).copied().unwrap_or(0))
    }
}

impl Host for Heap {
    fn thread_state(&mut self, _: bool) -> Option<u64> {
        Some(STATE)
    }

    fn tell(&mut self, line: PythonLine) -> bool {
        self.told.insert(line.id, format!("{}:{}", str::from_utf8(line.text).unwrap(), line.line));
        true
    }

    fn epoch(&self) -> u64 {
        1
    }
}

impl Heap {
    fn put(&mut self, address: u64, value: u64) {
        *self.words.entry(address & !7).or_default() |= value << (address % 8 * 8);
    }

    /// A thread that stands in one function, at its first line, which is 7.
    fn running(&mut self, layout: &Layout, function: &[u8; 8]) {
        let ([previous, code, instruction, owner], [name, file, table, first_line]) = (layout.frame, layout.code);
        let (c_frame, marker, header) = (STACK + 64, STACK + 128, layout.header);
        self.words.clear();
        self.put(STATE + layout.thread[2], if layout.c_frame.is_some() { c_frame } else { FRAME });
        layout.c_frame.inspect(|[frame, _]| self.put(c_frame + frame, FRAME));
        self.put(FRAME + code, CODE);
        if layout.minor >= 11 {
            self.put(FRAME + instruction, CODE + layout.bytecode[1]);
        }
        if layout.minor >= 12 {
            self.put(FRAME + previous, marker);
            self.put(marker + owner, Layout::FIRST_MARKER_OWNER);
        }
        self.put(CODE, 1);
        self.put(CODE + header + Layout::TYPE, CODE_TYPE);
        self.put(CODE + first_line, 7);
        self.put(CODE + table, CODE + 0x3000);
        for (place, object, text) in [(name, CODE + 0x1000, function), (file, CODE + 0x2000, b"@file.py")] {
            self.put(CODE + place, object);
            self.put(object + header + Layout::LENGTH, 8);
            self.put(object + header + Layout::TEXT_STATE, 0b11001 << layout.text[2]);
            self.put(object + layout.text[0], u64::from_le_bytes(*text));
        }
    }

    fn stack(&mut self, layout: &'static Layout, cache: &Cache<16>) -> Vec<String> {
        let evaluator = [(EVALUATOR, EVALUATOR + 1), (0, 0)];
        let interpreter = Interpreter { layout, runtime: 0, code_type: CODE_TYPE, evaluator };
        let (mut registers, mut buffer) = (Registers::default(), [0; 16]);
        registers.pc = EVALUATOR;
        registers.set(arch::SP, Some(STACK));
        let mut stack = Stack::new(&mut buffer);
        unwind(&mut Native, (&Python { interpreter, module: 1, bias: 0 }, self), cache, &registers, &mut stack);
        let name = |frame: &u64| match Frame::unpack(*frame) {
            Frame::Python(id @ 1..) => self.told[&id].clone(),
            Frame::InModule { module, .. } => ["evaluator", "main"][module as usize - 1].into(),
            other => format!("{other:?}"),
        };
        stack.frames().iter().map(name).collect()
    }
}

fn layouts() -> impl Iterator<Item = &'static Layout> {
    (9..15).flat_map(|minor| [false, true].map(|is_free| Layout::of(0x0300_00f0 | minor << 16, is_free))).flatten()
}

#[test]
fn objects_at_the_addresses_of_freed_ones_get_their_own_names() {
    for layout in layouts() {
        let (mut heap, cache) = (Heap::default(), Cache::new());
        for function in ["function", "reusedit"] {
            heap.running(layout, function.as_bytes().try_into().unwrap());
            assert_eq!(heap.stack(layout, &cache), [&format!("{function}@file.py:7"), "main"], "{layout:?}");
        }
    }
}

#[test]
fn a_walk_over_damaged_memory_ends_and_keeps_the_native_stack() {
    let (mut random, mut unread) = (fastrand::Rng::with_seed(3), 0);
    for layout in layouts().flat_map(|layout| [layout; 2000]) {
        let mut heap = Heap::default();
        heap.running(layout, b"function");
        let places: Vec<_> = heap.words.keys().chain(heap.words.values()).map(|word| word & !7).collect();
        for _ in 0..random.usize(1..4) {
            let [place, other] = [(); 2].map(|()| places[random.usize(..places.len())]);
            let value = if random.bool() { other } else { random.u64(..) >> random.u32(..64) };
            heap.words.insert(place + 8 * random.u64(..2), value);
        }
        let stack = heap.stack(layout, &Cache::new());
        assert!(stack.iter().any(|name| name == "main"), "{stack:?}");
        unread += usize::from(stack == ["evaluator", "main", "Python(0)"]);
    }
    assert!(unread > 500);
}

#[test]
fn versions_that_are_unknown_or_unfinished_have_no_layout() {
    assert!([0x0308_12f0, 0x030f_00f0, 0x030e_00b1].into_iter().all(|version| Layout::of(version, false).is_none()));
}
