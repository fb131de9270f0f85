//! OpenCL's numbers, and the calls that the layer makes itself. Every argument and result fits an integer register.

use super::{BELOW, ROUTE, Route, vendors};

/// The entries of a dispatch table in OpenCL 3.0.
pub const ENTRIES: usize = 149;
pub type Dispatch = [usize; ENTRIES];
/// As many as the longest call has.
pub type Arguments = [usize; 14];

pub const PROFILING_INFO_NOT_AVAILABLE: i32 = -7;
pub const INVALID_VALUE: i32 = -30;
pub const INVALID_OPERATION: i32 = -59;

pub const LAYER_API_VERSION: u32 = 0x4240;
pub const LAYER_NAME: u32 = 0x4241;

pub const GET_PLATFORM_INFO: usize = 1;
pub const GET_DEVICE_IDS: usize = 2;
pub const GET_DEVICE_INFO: usize = 3;
pub const GET_CONTEXT_INFO: usize = 8;
pub const GET_QUEUE_INFO: usize = 12;
pub const GET_MEMORY_INFO: usize = 20;
pub const GET_IMAGE_INFO: usize = 21;
pub const GET_KERNEL_INFO: usize = 39;
pub const GET_WORK_GROUP_INFO: usize = 40;
pub const WAIT_FOR_EVENTS: usize = 41;
pub const GET_EVENT_INFO: usize = 42;
pub const RETAIN_EVENT: usize = 43;
pub const RELEASE_EVENT: usize = 44;
pub const GET_PROFILING_INFO: usize = 45;
pub const SET_MEMORY_DESTRUCTOR: usize = 83;

/// A function that tells of an object, and what it is asked.
#[derive(Clone, Copy)]
pub struct Question(usize, pub u32);

pub const PLATFORM_VERSION: Question = Question(GET_PLATFORM_INFO, 0x0901);
pub const DEVICE_TYPE: Question = Question(GET_DEVICE_INFO, 0x1000);
pub const DEVICE_NAME: Question = Question(GET_DEVICE_INFO, 0x102b);
pub const DEVICE_PLATFORM: Question = Question(GET_DEVICE_INFO, 0x1031);
pub const DEVICE_PARENT: Question = Question(GET_DEVICE_INFO, 0x1042);
pub const DEVICE_UUID: Question = Question(GET_DEVICE_INFO, 0x106a);
pub const DEVICE_PCI_BUS_INFO: Question = Question(GET_DEVICE_INFO, 0x410f);
pub const DEVICE_PCI_BUS_NV: Question = Question(GET_DEVICE_INFO, 0x4008);
pub const DEVICE_PCI_SLOT_NV: Question = Question(GET_DEVICE_INFO, 0x4009);
pub const DEVICE_PCI_DOMAIN_NV: Question = Question(GET_DEVICE_INFO, 0x400a);
pub const CONTEXT_REFERENCE_COUNT: Question = Question(GET_CONTEXT_INFO, 0x1080);
pub const CONTEXT_DEVICES: Question = Question(GET_CONTEXT_INFO, 0x1081);
pub const QUEUE_DEVICE: Question = Question(GET_QUEUE_INFO, 0x1091);
pub const QUEUE_REFERENCE_COUNT: Question = Question(GET_QUEUE_INFO, 0x1092);
pub const QUEUE_PROPERTIES: Question = Question(GET_QUEUE_INFO, 0x1093);
pub const QUEUE_PROPERTIES_ARRAY: Question = Question(GET_QUEUE_INFO, 0x1098);
pub const MEMORY_FLAGS: Question = Question(GET_MEMORY_INFO, 0x1101);
pub const MEMORY_SIZE: Question = Question(GET_MEMORY_INFO, 0x1102);
pub const MEMORY_PARENT: Question = Question(GET_MEMORY_INFO, 0x1107);
pub const IMAGE_ELEMENT_SIZE: Question = Question(GET_IMAGE_INFO, 0x1111);
pub const KERNEL_NAME: Question = Question(GET_KERNEL_INFO, 0x1190);
pub const KERNEL_LOCAL_MEMORY: usize = 0x11b2;
pub const EVENT_QUEUE: Question = Question(GET_EVENT_INFO, 0x11d0);
pub const EVENT_REFERENCE_COUNT: Question = Question(GET_EVENT_INFO, 0x11d2);
pub const EVENT_STATUS: Question = Question(GET_EVENT_INFO, 0x11d3);
pub const QUEUED: Question = Question(GET_PROFILING_INFO, 0x1280);
pub const STARTED: Question = Question(GET_PROFILING_INFO, 0x1282);
pub const ENDED: Question = Question(GET_PROFILING_INFO, 0x1283);

pub const DEVICE_TYPE_CPU: u64 = 1 << 1;
pub const DEVICE_TYPE_ALL: usize = 0xffff_ffff;
pub const QUEUE_OUT_OF_ORDER: usize = 1;
pub const QUEUE_PROFILING: usize = 1 << 1;
pub const QUEUE_ON_DEVICE: usize = 1 << 2;
pub const MEMORY_USE_HOST_POINTER: u64 = 1 << 3;
pub const MEMORY_ALLOC_HOST_POINTER: u64 = 1 << 4;
pub const MAP_READ: usize = 1;
pub const MAP_WRITE_INVALIDATE: usize = 1 << 2;

/// The function that would have taken a call on `object` without us, or 0.
///
/// # Safety
/// `object` is valid.
pub unsafe fn next(entry: usize, object: usize) -> usize {
    // SAFETY: by the contract above, and the table no longer changes.
    unsafe {
        let table = if ROUTE.get() == Route::Layer { BELOW.0.as_ptr().cast() } else { vendors::original(object) };
        *table.add(entry)
    }
}

/// # Safety
/// `function` is 0, or takes these arguments. Any beyond its own do no harm, as it is the caller that removes them.
#[inline(always)]
pub unsafe fn invoke(function: usize, [a, b, c, d, e, f, g, h, i, j, k, l, m, n]: Arguments) -> usize {
    type W = usize;
    type Function = Option<unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W>;
    // SAFETY: by the contract above.
    unsafe {
        let function = core::mem::transmute::<usize, Function>(function);
        function.map_or(INVALID_OPERATION as usize, |function| function(a, b, c, d, e, f, g, h, i, j, k, l, m, n))
    }
}

/// Makes a call that gives a status.
///
/// # Safety
/// `object` is valid, and the others are what that entry takes after it.
pub unsafe fn request(entry: usize, object: usize, rest: &[usize]) -> Option<()> {
    let mut arguments = [0; 14];
    arguments.iter_mut().zip([object].iter().chain(rest)).for_each(|(place, argument)| *place = *argument);
    // SAFETY: by the contract above.
    (unsafe { invoke(next(entry, object), arguments) } as i32 == 0).then_some(())
}

/// A handle that the runtime has given or accepted, and that the program or we still hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object(usize);

impl Object {
    /// # Safety
    /// The handle is as described above, for as long as the result is used.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }

    pub fn handle(self) -> usize {
        self.0
    }

    /// Puts the answer at the start of `room`, and gives its size in bytes. With no room it only gives that.
    pub fn fill<T: Copy>(self, Question(entry, name): Question, room: &mut [T]) -> Option<usize> {
        let (mut size, start) = (0_usize, if room.is_empty() { 0 } else { room.as_mut_ptr() as usize });
        // SAFETY: the runtime writes within these, and `T` is made of plain numbers.
        unsafe { request(entry, self.0, &[name as usize, size_of_val(room), start, &raw mut size as usize]) }?;
        Some(size)
    }

    pub fn get<T: Copy + Default>(self, question: Question) -> Option<T> {
        let mut value = [T::default()];
        self.fill(question, &mut value).map(|_| value[0])
    }

    /// Another object, which this one keeps alive.
    pub fn related(self, question: Question) -> Option<Self> {
        self.get(question).filter(|handle| *handle != 0).map(Self)
    }
}

/// Answers a question as the `clGet…Info` functions do.
///
/// # Safety
/// These are the last three arguments of such a call.
pub unsafe fn answer<T>(answer: &[T], [room, value, size]: [usize; 3]) -> i32 {
    if value != 0 && room < size_of_val(answer) {
        return INVALID_VALUE;
    }
    // SAFETY: by the contract above.
    unsafe {
        if value != 0 {
            (value as *mut u8).copy_from(answer.as_ptr().cast(), size_of_val(answer));
        }
        if size != 0 {
            (size as *mut usize).write_unaligned(size_of_val(answer));
        }
    }
    0
}
