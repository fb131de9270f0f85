//! Panics through patched functions.

use std::hint::black_box;

#[inline(never)]
fn f_panics(depth: u32) {
    let _held = black_box(vec![depth]);
    if depth == 0 {
        std::panic::resume_unwind(Box::new(()));
    }
    f_panics(black_box(depth - 1));
}

fn main() {
    assert!((0..10).all(|_| std::panic::catch_unwind(|| f_panics(black_box(2))).is_err()));
    println!("panics ok");
}
