//! NVTX. Each copy of it in a process loads the library that `NVTX_INJECTION64_PATH` names, and has it fill in tables.
//!
//! A name in a domain becomes "domain:name". The handles of domains and of registered strings are interned [`Name`]s.

mod payload;

use super::bytes;
use crate::preload::{journal, names, ranges, regions};
use crate::wire::{Kind, MAX_NAME_BYTES, Name, Tally, Value};
use core::ffi::{c_char, c_int};

#[repr(C)]
struct Callbacks {
    size: usize,
    /// Gives a module's table of places for functions, and its length.
    table_of: unsafe extern "C" fn(u32, *mut *const Option<&mut *const ()>, *mut u32) -> c_int,
}

#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color: [u32; 2],
    payload_type: u64,
    payload: u64,
    message_type: u32,
    message: usize,
}

#[derive(Clone, Copy)]
enum Message {
    Narrow(*const c_char),
    Wide(*const u32),
    /// Has its domain in it.
    Registered(usize),
}

struct Event {
    domain: usize,
    message: Message,
    payload: Option<Payload>,
}

#[derive(Clone, Copy)]
enum Payload {
    Number(Value<'static>),
    Structured(*const payload::Data),
}

impl Event {
    fn plain(message: Message) -> Self {
        Self { domain: 0, message, payload: None }
    }

    fn new(domain: usize, attributes: Option<&Attributes>) -> Self {
        let nameless = Self { domain, ..Self::plain(Message::Narrow(core::ptr::null())) };
        let Some(attributes) = attributes.filter(|it| usize::from(it.size) >= size_of::<Attributes>()) else {
            return nameless;
        };
        let &Attributes { payload, message, .. } = attributes;
        let message = match attributes.message_type {
            1 => Message::Narrow(message as _),
            2 => Message::Wide(message as _),
            3 => Message::Registered(message),
            _ => nameless.message,
        };
        let number = match attributes.payload_type as u32 {
            1 | 2 => Some(Value::Integer(payload as i64)),
            3 => Some(Value::Real(f64::from_bits(payload))),
            4 => Some(Value::Integer((payload as u32).into())),
            5 => Some(Value::Integer((payload as i32).into())),
            6 => Some(Value::Real(f32::from_bits(payload as u32).into())),
            _ => None,
        };
        // The upper half counts the structures, of which the first is taken.
        let is_structured = attributes.payload_type as u32 == 0xdfbd_0009 && attributes.payload_type >> 32 > 0;
        let payload = number.map(Payload::Number).or(is_structured.then_some(Payload::Structured(payload as _)));
        Self { domain, message, payload }
    }

    /// The program vouches for the message's pointer.
    #[inline(always)]
    fn name(&self, kind: Kind) -> Name {
        match self.message {
            // SAFETY: as said above.
            Message::Narrow(text) if self.domain == 0 => names::intern(kind, unsafe { bytes(text) }),
            Message::Registered(handle) if Name(handle as u32).kind() == Some(kind) => Name(handle as u32),
            Message::Registered(handle) => names::intern(kind, names::text(Name(handle as u32))),
            _ => self.spell(kind),
        }
    }

    #[inline(never)]
    fn spell(&self, kind: Kind) -> Name {
        let (mut buffer, mut length) = ([0; MAX_NAME_BYTES], 0);
        let mut put = |part: &[u8]| {
            length += buffer.iter_mut().skip(length).zip(part).map(|(place, byte)| *place = *byte).count();
        };
        if self.domain != 0 {
            [names::text(Name(self.domain as u32)), b":"].into_iter().for_each(&mut put);
        }
        // SAFETY: either text is null or ends in a zero.
        unsafe {
            match self.message {
                Message::Narrow(text) => put(bytes(text)),
                Message::Wide(text) if !text.is_null() => {
                    for letter in (0..MAX_NAME_BYTES).map(|at| *text.add(at)).take_while(|letter| *letter != 0) {
                        put(char::from_u32(letter).unwrap_or('?').encode_utf8(&mut [0; 4]).as_bytes());
                    }
                }
                _ => {}
            }
        }
        names::intern(kind, buffer.get(..length).unwrap_or_default())
    }

    #[inline(always)]
    fn describe(&self, mut set: impl FnMut(&[u8], Value)) {
        match self.payload {
            Some(Payload::Number(value)) => set(b"payload", value),
            Some(Payload::Structured(data)) => {
                // SAFETY: the program vouches for the pointer.
                _ = unsafe { data.as_ref() }.and_then(|data| data.describe(self.domain, set))
            }
            None => {}
        }
    }

    fn mark(self) {
        let name = self.name(Kind::Mark);
        journal::with(|pen| pen.point(name, None));
    }

    fn start(self) -> u64 {
        let range = ranges::start(self.name(Kind::Range));
        self.describe(|key, value| ranges::detail(range, key, value));
        range
    }

    /// Returns how many regions it lies in.
    #[inline(always)]
    fn push(self) -> c_int {
        let name = self.name(Kind::Region).with(if self.domain == 0 { 0 } else { Name::IN_DOMAIN });
        let push = |pen: journal::Pen| {
            let depth = pen.depth(Kind::Region);
            pen.begin(name);
            self.describe(|key, value| _ = pen.detail(Kind::Region, key, value));
            depth as c_int
        };
        journal::with(push).unwrap_or(0)
    }
}

/// Each domain has a stack of its own, so the region to end may not be the innermost.
extern "C" fn pop_in(domain: usize) -> c_int {
    let is_its = |name: Name| match domain {
        0 => !name.has(Name::IN_DOMAIN),
        _ => {
            let rest = names::text(name).strip_prefix(names::text(Name(domain as u32)));
            name.has(Name::IN_DOMAIN) && (names::is_lump(name) || rest.is_some_and(|rest| rest.starts_with(b":")))
        }
    };
    let depth = journal::with(|pen| pen.end_where(Kind::Region, is_its).map(|()| pen.depth(Kind::Region) as c_int));
    depth.map_or(0, |depth| depth.or_else(|| journal::count(Tally::Unmatched).and(None)).unwrap_or(-1))
}

pub extern "C" fn pop() -> c_int {
    pop_in(0)
}

/// For each thing that can be done with an event, its four forms: with attributes, a narrow or a wide text, or a domain.
macro_rules! forms {
    ($($action:ident: $full:ident, $narrow:ident, $wide:ident, $in_domain:ident -> $result:ty;)*) => {$(
        extern "C" fn $full(attributes: Option<&Attributes>) -> $result { $in_domain(0, attributes) }
        pub extern "C" fn $narrow(text: *const c_char) -> $result { Event::plain(Message::Narrow(text)).$action() }
        extern "C" fn $wide(text: *const u32) -> $result { Event::plain(Message::Wide(text)).$action() }
        extern "C" fn $in_domain(domain: usize, attributes: Option<&Attributes>) -> $result {
            Event::new(domain, attributes).$action()
        }
    )*};
}

forms! {
    mark: mark, mark_text, mark_wide, mark_in -> ();
    start: start, start_text, start_wide, start_in -> u64;
    push: push, push_text, push_wide, push_in -> c_int;
}

extern "C" fn stop(range: u64) {
    ranges::stop(range);
}

extern "C" fn stop_in(_: usize, range: u64) {
    ranges::stop(range);
}

extern "C" fn register_text(domain: usize, text: *const c_char) -> usize {
    Event { domain, message: Message::Narrow(text), payload: None }.name(Kind::Region).0 as usize
}

extern "C" fn register_wide(domain: usize, text: *const u32) -> usize {
    Event { domain, message: Message::Wide(text), payload: None }.name(Kind::Region).0 as usize
}

extern "C" fn domain_text(text: *const c_char) -> usize {
    register_text(0, text)
}

extern "C" fn domain_wide(text: *const u32) -> usize {
    register_wide(0, text)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(exported: extern "C" fn(u32) -> Option<&'static Callbacks>) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: u32 = 1;
    const DOMAINS: u32 = 5;
    macro_rules! from {
        ($first:literal: $($function:ident),*) => { ($first, &[$($function as *const ()),*][..]) };
    }
    let Some(callbacks) = exported(CALLBACKS).filter(|_| regions::are_wanted()) else { return 0 };
    let parts = [
        (
            CORE,
            from!(1: mark, mark_text, mark_wide, start, start_text, start_wide, stop, push, push_text, push_wide, pop),
        ),
        (DOMAINS, from!(1: mark_in, start_in, stop_in, push_in, pop_in)),
        (DOMAINS, from!(10: register_text, register_wide, domain_text, domain_wide)),
    ];
    for (module, (first, functions)) in parts {
        let (mut table, mut length) = (core::ptr::null(), 0);
        // SAFETY: NVTX gives a table of so many places, and calls each function with the type that its number has.
        unsafe {
            (callbacks.table_of)(module, &raw mut table, &raw mut length);
            for (index, function) in (first..length as usize).zip(functions) {
                table.add(index).read().into_iter().for_each(|place| *place = *function);
            }
        }
    }
    1
}
