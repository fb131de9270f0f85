//! Times an empty region, of rprof's or with `tracy` as the argument of Tracy's.

use std::time::Instant;

const CALLS: u32 = 5_000_000;

fn time(mut call: impl FnMut()) {
    let start = Instant::now();
    (0..CALLS).for_each(|_| call());
    println!("each_ns={:.2}", start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
}

fn main() {
    if std::env::args().nth(1).is_some() {
        let _client = tracy_client::Client::start();
        time(|| drop(tracy_client::span!("advance_step")));
    } else {
        time(|| drop(rprof::region("advance_step")));
    }
}
