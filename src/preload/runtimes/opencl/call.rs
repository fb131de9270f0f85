//! One call of the program's on its way to the runtime, and the functions through which it arrives.

use super::ffi::{self, Arguments, Dispatch, ENTRIES, Object};
use super::{ROUTE, Route, SETUP, untraced};
use crate::preload::gpu::{self, Role};
use crate::preload::runtimes::bytes;
use crate::preload::{environment, sync::Global};
use crate::wire::Source;

/// After the dispatch table's entries come the functions of extensions, once for each of so many vendors.
pub const VENDORS: usize = 4;
const EXTENSIONS: usize = 15;

pub type Handler = fn(&mut Call) -> usize;

#[derive(Clone, Copy)]
pub struct Function {
    pub name: &'static str,
    pub entrance: usize,
    pub arity: usize,
    /// Without one, it is only of interest to `--trace gpu-api`.
    pub handler: Option<Handler>,
    /// The vendor's own, if it is of an extension and has been asked for.
    pub real: usize,
}

static FUNCTIONS: [Global<Option<Function>>; ENTRIES + VENDORS * EXTENSIONS] = [const { Global::new(None) }; _];

#[inline(never)]
pub fn define(slot: usize, name: &'static str, entrance: usize, arity: usize, handler: Option<Handler>) {
    let function = Function { name, entrance, arity, handler, real: 0 };
    FUNCTIONS.get(slot).inspect(|place| place.set(Some(function)));
}

impl Function {
    fn is_wanted(&self) -> bool {
        self.handler.is_some() || environment::wants(Source::GpuApi)
    }
}

/// Our functions, and 0 for those that we leave alone. With `in_full`, also those that take no object first.
pub fn dispatch_table(in_full: bool) -> Dispatch {
    const WITHOUT_OBJECT: [usize; 6] = [0, 4, 5, 31, 65, 74];
    core::array::from_fn(|slot| {
        let function = FUNCTIONS.get(slot).and_then(Global::get).filter(Function::is_wanted);
        function.filter(|_| in_full || !WITHOUT_OBJECT.contains(&slot)).map_or(0, |function| function.entrance)
    })
}

/// Each takes no more of the stack's arguments than its caller has put there, as it is free to write over them.
macro_rules! entrances {
    ($($name:ident($($argument:ident)*);)*) => {$(
        pub extern "C" fn $name<const SLOT: usize>($($argument: usize),*) -> usize {
            arrive(SLOT, &[$($argument),*])
        }
    )*};
}

entrances! {
    with_1(a);
    with_2(a b);
    with_3(a b c);
    with_4(a b c d);
    with_5(a b c d e);
    with_6(a b c d e f);
    with_7(a b c d e f g);
    with_8(a b c d e f g h);
    with_9(a b c d e f g h i);
    with_10(a b c d e f g h i j);
    with_11(a b c d e f g h i j k);
    with_12(a b c d e f g h i j k l);
    with_13(a b c d e f g h i j k l m);
    with_14(a b c d e f g h i j k l m n);
}

#[inline(never)]
fn arrive(slot: usize, given: &[usize]) -> usize {
    let Some(mut function) = FUNCTIONS.get(slot).and_then(Global::get) else { return ffi::INVALID_OPERATION as usize };
    let arguments: Arguments = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    if slot < ENTRIES {
        let is_list = slot == ffi::WAIT_FOR_EVENTS && ROUTE.get() == Route::Vendors;
        // SAFETY: where the object matters, the loader has just read its table to find us.
        function.real = unsafe { ffi::next(slot, if is_list { *(arguments[1] as *const _) } else { arguments[0] }) };
    }
    function.handler.unwrap_or(Call::pass)(&mut Call { function, arguments })
}

pub struct Call {
    pub function: Function,
    /// Those of 32 bits have anything in their upper halves.
    pub arguments: Arguments,
}

impl Call {
    pub fn word(&self, index: usize) -> usize {
        self.arguments.get(index).copied().unwrap_or(0)
    }

    pub fn number(&self, index: usize) -> u32 {
        self.word(index) as u32
    }

    pub fn set(&mut self, index: usize, word: usize) {
        self.arguments.get_mut(index).into_iter().for_each(|place| *place = word);
    }

    /// # Safety
    /// The call has succeeded, and this argument is a handle.
    pub unsafe fn object(&self, index: usize) -> Object {
        // SAFETY: by the contract above.
        unsafe { Object::new(self.word(index)) }
    }

    /// Calls the runtime, and records nothing.
    pub fn forward(&self) -> usize {
        // SAFETY: the program's arguments, or ours in their places.
        unsafe { ffi::invoke(self.function.real, self.arguments) }
    }

    pub fn enter(&self, role: Role) {
        gpu::enter(gpu::name(self.function.name.as_bytes(), role));
    }

    /// Runs `work` as this call, which is recorded if it has a role or all are.
    pub fn around<T>(&mut self, role: Option<Role>, work: impl FnOnce(&mut Self) -> T) -> T {
        let role = role.or(environment::wants(Source::GpuApi).then_some(Role::Other));
        role.inspect(|role| self.enter(*role));
        let result = work(self);
        role.inspect(|_| gpu::leave());
        result
    }

    pub fn pass(&mut self) -> usize {
        self.around(None, |call| call.forward())
    }

    pub fn timed(&mut self, role: Role) -> usize {
        self.around(Some(role), |call| call.forward())
    }
}

/// Programs fetch the functions of extensions by name, and get ours in place of the vendor's.
pub fn find_extension(call: &mut Call) -> usize {
    let real = call.pass();
    if real == 0 {
        return 0;
    }
    // SAFETY: the runtime has accepted the name.
    let name = unsafe { bytes(call.word(call.function.arity - 1) as _) };
    let Some(_guard) = SETUP.lock() else { return real };
    let all = FUNCTIONS.iter().skip(ENTRIES).filter_map(|place| Some((place, place.get()?)));
    let mut named = all.filter(|(_, it)| it.name.as_bytes() == name && it.is_wanted()).peekable();
    let is_known = named.peek().is_some();
    let Some((place, function)) = named.find(|(_, it)| [0, real].contains(&it.real)) else {
        is_known.then(|| untraced(b"the program uses one OpenCL extension of more than four platforms"));
        return real;
    };
    if function.real == 0 {
        place.set(Some(Function { real, ..function }));
    }
    function.entrance
}
