fn main() {
    let job = rprof::range("job");
    job.set("file", "in.dat");
    let outer = rprof::region("outer");
    for index in 0..3 {
        let step = rprof::region("step");
        step.set("index", index);
        rprof::counter("left", 2.5 - f64::from(index));
    }
    outer.set("error", 0.25);
    rprof::mark("moment");
    drop(outer);
    std::thread::spawn(|| drop(job)).join().unwrap();
    rprof::pause();
    rprof::mark("hidden");
    rprof::resume();
    println!("{}", if rprof::is_present() { "present" } else { "absent" });
}
