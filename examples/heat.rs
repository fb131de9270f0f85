//! A program to try rprof on: two threads spread heat over plates of unequal size, and one waits for the other.

use std::sync::Barrier;

const WIDTH: usize = 1024;

#[inline(never)]
fn diffuse(plate: &[f64], next: &mut [f64]) {
    for at in WIDTH..plate.len() - WIDTH {
        next[at] = 0.25 * (plate[at - WIDTH] + plate[at - 1] + plate[at + 1] + plate[at + WIDTH]);
    }
}

#[inline(never)]
fn radiate(plate: &mut [f64]) {
    plate.iter_mut().for_each(|cell| *cell -= 1e-12 * cell.powf(3.9));
}

#[inline(never)]
fn simulate(rows: usize, together: &Barrier) -> f64 {
    let mut plate: Vec<f64> = (0..rows * WIDTH).map(|at| 300.0 + (at % 97) as f64).collect();
    let mut next = plate.clone();
    for _ in 0..8 {
        for _ in 0..100 {
            diffuse(&plate, &mut next);
            std::mem::swap(&mut plate, &mut next);
        }
        (0..3).for_each(|_| radiate(&mut plate));
        together.wait();
    }
    plate.iter().sum::<f64>() / plate.len() as f64
}

fn main() {
    let together = &Barrier::new(2);
    std::thread::scope(|scope| {
        for (name, rows) in [("large plate", 2048), ("small plate", 1024)] {
            let work = move || println!("{name}: {:.2} K", simulate(rows, together));
            std::thread::Builder::new().name(name.into()).spawn_scoped(scope, work).expect("a thread starts");
        }
    });
}
