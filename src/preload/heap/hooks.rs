//! The allocator's functions, as the library stands in front of them.
//!
//! They lie in a section of their own. Unless a run traces the heap, the collector strikes that section's symbols from
//! the copy of the library that it preloads, and the program is bound to its allocator as if rprof were not there.
//! None takes over three arguments, all words, so each hook passes on three.

use super::next::{Function, Next};
use super::{allocating, freeing, keep};

macro_rules! hooks {
    ($($($name:ident)|+ => $watch:expr, else $missing:expr;)*) => {
        $($(
            #[allow(non_snake_case)]
            pub mod $name {
                use super::*;
                pub static NEXT: Next = Next::new(stringify!($name));

                #[unsafe(no_mangle)]
                #[unsafe(link_section = "rprof_heap")]
                unsafe extern "C" fn $name(a: usize, b: usize, c: usize) -> usize {
                    // SAFETY: the caller's arguments.
                    unsafe {
                        match NEXT.watched() {
                            Some(next) => $watch(next, [a, b, c]),
                            None => NEXT.get().unwrap_or($missing)(a, b, c),
                        }
                    }
                }
            }
        )+)*
        pub static ALL: &[&Next] = &[$($(&$name::NEXT,)+)*];
    };
}

// `_Znw` is `operator new` and `_Zdl` is `operator delete`; `_Zna` and `_Zda` are those for arrays.
hooks! {
    malloc | valloc | pvalloc
        | _Znwm | _ZnwmRKSt9nothrow_t | _ZnwmSt11align_val_t | _ZnwmSt11align_val_tRKSt9nothrow_t
        | _Znam | _ZnamRKSt9nothrow_t | _ZnamSt11align_val_t | _ZnamSt11align_val_tRKSt9nothrow_t
        => |next, given: Arguments| allocate(next, given, given[0]), else refuse;
    memalign | aligned_alloc => |next, given: Arguments| allocate(next, given, given[1]), else refuse;
    calloc => |next, given: Arguments| allocate(next, given, given[0].wrapping_mul(given[1])), else refuse;
    posix_memalign => allocate_into, else refuse_with_error;
    realloc => |next, given: Arguments| resize(next, given, given[1]), else refuse;
    reallocarray => |next, given: Arguments| resize(next, given, given[1].saturating_mul(given[2])), else refuse;
    free => give_back, else refuse;
    free_sized | free_aligned_sized | dallocx | sdallocx
        | _ZdlPv | _ZdlPvm | _ZdlPvRKSt9nothrow_t
        | _ZdlPvSt11align_val_t | _ZdlPvmSt11align_val_t | _ZdlPvSt11align_val_tRKSt9nothrow_t
        | _ZdaPv | _ZdaPvm | _ZdaPvRKSt9nothrow_t
        | _ZdaPvSt11align_val_t | _ZdaPvmSt11align_val_t | _ZdaPvSt11align_val_tRKSt9nothrow_t
        => give_back, else plain_free;
}

type Arguments = [usize; 3];

#[inline(always)]
unsafe fn allocate(next: Function, [a, b, c]: Arguments, size: usize) -> usize {
    // SAFETY: the caller's arguments.
    allocating(size, || [unsafe { next(a, b, c) }; 2].into())
}

#[inline(always)]
unsafe fn allocate_into(next: Function, [place, alignment, size]: Arguments) -> usize {
    // SAFETY: the caller's arguments. On success the first points to the block's address.
    allocating(size, || unsafe {
        let error = next(place, alignment, size);
        (error, if error as i32 == 0 { *(place as *const usize) } else { 0 })
    })
}

/// Counts as a free and a new block. A size of 0 frees.
#[inline(always)]
unsafe fn resize(next: Function, given: Arguments, size: usize) -> usize {
    let old = freeing(given[0]);
    // SAFETY: the caller's arguments.
    let block = unsafe { allocate(next, given, size) };
    if let Some(sample) = old.filter(|_| block == 0 && size != 0) {
        keep(given[0], sample);
    }
    block
}

#[inline(always)]
unsafe fn give_back(next: Function, [block, b, c]: Arguments) -> usize {
    freeing(block);
    // SAFETY: the caller's arguments.
    unsafe { next(block, b, c) }
}

extern "C" fn refuse(_: usize, _: usize, _: usize) -> usize {
    0
}

extern "C" fn refuse_with_error(_: usize, _: usize, _: usize) -> usize {
    libc::ENOMEM as usize
}

/// For a program with a weak reference to a function that its allocator lacks, which has found ours.
unsafe extern "C" fn plain_free(block: usize, _: usize, _: usize) -> usize {
    // SAFETY: the caller's block.
    free::NEXT.get().map_or(0, |next| unsafe { give_back(next, [block, 0, 0]) })
}
