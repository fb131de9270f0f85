//! Spends its time in an inlined function, called from a method in a module.

mod physics {
    pub struct Solver;

    #[inline(always)]
    fn integrate(state: u64) -> u64 {
        (state * 31 + (state >> 7)) % 1_000_003 + state / 977
    }

    impl Solver {
        #[inline(never)]
        pub fn step(&self, mut state: u64) -> u64 {
            for _ in 0..60_000_000 {
                state = integrate(state);
            }
            state
        }
    }
}

fn main() {
    println!("{}", physics::Solver.step(std::env::args().count() as u64));
}
