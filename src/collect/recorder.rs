//! The thread that names frames and writes the trace, and the queue that feeds it.

use crate::perfetto::proto::{End, Run, loss::Cause, trace_packet::Data};
use crate::perfetto::{CUT_FRAME, Counter, FrameId, Group, Thread, TraceFile, Writer};
use crate::profile::Builder;
use crate::symbols::{Binary, JitMap, Location, Symbols, Table, kernel_symbols};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::wire::Frame;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// What may wait for a recorder that is held up. Beyond it, samples are dropped and counted.
const BACKLOG_BYTES: usize = 32 << 20;
/// A batch this large is sent without waiting for its time.
const HEAVY_BYTES: usize = 1 << 20;
const JOB_BYTES: usize = 96;

type Job = Box<dyn FnOnce(&mut Recorder) + Send>;
type Finished = (Builder, u64, std::io::Result<()>);

enum Post {
    Batch(Vec<Job>, usize),
    End(Box<dyn FnOnce() -> (u64, End) + Send>),
}

/// The collector's end of the queue. Nothing here ever blocks.
pub struct Feed {
    batch: Vec<Job>,
    batch_bytes: usize,
    backlog: Arc<AtomicUsize>,
    dropped: u64,
    notes: FxHashSet<String>,
    sender: Sender<Post>,
    receiver: Option<Receiver<Post>>,
    finished: Option<Receiver<Finished>>,
}

impl Default for Feed {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        let (batch, batch_bytes, backlog, dropped, notes, finished) = Default::default();
        Self { batch, batch_bytes, backlog, dropped, notes, sender, receiver: Some(receiver), finished }
    }
}

impl Feed {
    pub fn start(&mut self, file: std::fs::File, start: u64, run: Run) {
        let (receiver, backlog) = (self.receiver.take().expect("the recorder starts once"), self.backlog.clone());
        let (done, finished) = mpsc::channel();
        self.finished = Some(finished);
        let work = move || {
            Recorder::new(Writer::new(TraceFile::new(file), Builder::default(), start, run))
                .work(&receiver, &backlog, &done)
        };
        // Demanglers and DWARF readers recurse.
        if let Err(error) = std::thread::Builder::new().name("rprof-recorder".into()).stack_size(16 << 20).spawn(work) {
            tracing::error!("cannot start a thread: {error}");
        }
    }

    pub fn push(&mut self, job: impl FnOnce(&mut Recorder) + Send + 'static) {
        self.batch_bytes += JOB_BYTES;
        self.batch.push(Box::new(job));
    }

    pub fn write(&mut self, job: impl FnOnce(&mut Writer<Builder>) + Send + 'static) {
        self.push(|recorder| job(&mut recorder.writer));
    }

    pub fn record(&mut self, data: Data) {
        self.write(|writer| writer.record(data));
    }

    /// Each note is kept once, and only the first few, as some name a program.
    pub fn note(&mut self, text: String) {
        const MOST_NOTES: usize = 16;
        if self.notes.len() < MOST_NOTES && self.notes.insert(text.clone()) {
            self.record(Data::Note(text));
        }
    }

    pub fn lose(&mut self, cause: Cause, count: u64) {
        if count > 0 {
            self.write(move |writer| writer.lose(cause, count));
        }
    }

    fn is_behind(&self) -> bool {
        self.backlog.load(Relaxed) + self.batch_bytes > BACKLOG_BYTES
    }

    /// Each value comes with its time.
    pub fn counters(&mut self, group: Group, values: Vec<(u64, Counter, f64)>) {
        if !self.is_behind() {
            self.batch_bytes += size_of_val(&*values);
            self.write(move |writer| {
                values.into_iter().for_each(|(time, counter, value)| writer.counter(time, &group, counter, value))
            });
        }
    }

    /// `frames` are packed, innermost first, with modules numbered as by [`super::files`].
    pub fn sample(&mut self, time: u64, thread: Thread, count: u32, frames: Arc<[u64]>) {
        if self.is_behind() {
            self.dropped += u64::from(count);
        } else {
            self.batch_bytes += size_of_val(&*frames);
            self.push(move |recorder| recorder.sample(time, thread, count, &frames));
        }
    }

    pub fn is_heavy(&self) -> bool {
        self.batch_bytes > HEAVY_BYTES
    }

    pub fn deliver(&mut self) {
        let dropped = std::mem::take(&mut self.dropped);
        self.lose(Cause::WriterBehind, dropped);
        let bytes = std::mem::take(&mut self.batch_bytes);
        self.backlog.fetch_add(bytes, Relaxed);
        let _ = self.sender.send(Post::Batch(std::mem::take(&mut self.batch), bytes));
    }

    /// Waits for the recorder, and tells `progress` now and then how much it has left. `end` gives the last record.
    pub fn finish(
        mut self,
        mut progress: impl FnMut(u64),
        end: impl FnOnce() -> (u64, End) + Send + 'static,
    ) -> Finished {
        self.deliver();
        let _ = self.sender.send(Post::End(Box::new(end)));
        let finished = self.finished.take().expect("the recorder was started");
        loop {
            match finished.recv_timeout(Duration::from_millis(100)) {
                Ok(result) => return result,
                Err(mpsc::RecvTimeoutError::Timeout) => progress(self.backlog.load(Relaxed) as u64),
                Err(_) => return (Builder::default(), 0, Err(std::io::Error::other("rprof's recorder thread failed"))),
            }
        }
    }
}

struct Module {
    path: String,
    symbols: Option<Symbols>,
    is_ours: bool,
    /// By file address: the frames there, outermost first.
    frames: FxHashMap<u64, Box<[FrameId]>>,
}

pub struct Recorder {
    pub writer: Writer<Builder>,
    modules: FxHashMap<u32, Module>,
    /// By process, with the batch in which each was last read.
    jit_maps: FxHashMap<u32, (JitMap, u64)>,
    batches: u64,
    kernel: OnceLock<Table>,
    stack: Vec<FrameId>,
}

impl Recorder {
    fn new(writer: Writer<Builder>) -> Self {
        let (modules, jit_maps, batches, kernel, stack) = Default::default();
        Self { writer, modules, jit_maps, batches, kernel, stack }
    }

    fn work(mut self, posts: &Receiver<Post>, backlog: &AtomicUsize, done: &Sender<Finished>) {
        let mut flushed = 0;
        for post in posts {
            match post {
                Post::Batch(jobs, bytes) => {
                    self.batches += 1;
                    let each = bytes / jobs.len().max(1);
                    backlog.fetch_sub(bytes - each * jobs.len(), Relaxed);
                    for job in jobs {
                        job(&mut self);
                        backlog.fetch_sub(each, Relaxed);
                    }
                    let now = clock::now();
                    if now - flushed > 500 * MILLISECOND {
                        self.writer.flush(now.saturating_sub(2 * SECOND));
                        flushed = now;
                    }
                }
                Post::End(end) => {
                    let ((time, end), samples) = (end(), self.writer.samples);
                    let (profile, written) = self.writer.finish(time, end);
                    let _ = done.send((profile, samples, written));
                    // Freeing a large program's debug information piece by piece would only delay the exit.
                    return std::mem::forget(self.modules);
                }
            }
        }
    }

    pub fn add_module(&mut self, number: u32, path: &Path, binary: Option<Arc<Binary>>, is_ours: bool) {
        let module = Module {
            path: path.display().to_string(),
            symbols: binary.map(Symbols::new),
            is_ours,
            frames: FxHashMap::default(),
        };
        self.modules.insert(number, module);
    }

    pub fn drop_module(&mut self, number: u32) {
        self.modules.remove(&number);
    }

    pub fn add_jit_map(&mut self, process: u32, map: JitMap) {
        self.jit_maps.insert(process, (map, 0));
    }

    pub fn end_process(&mut self, process: u32) {
        self.jit_maps.remove(&process);
        self.writer.end_process(process);
    }

    fn sample(&mut self, time: u64, thread: Thread, count: u32, frames: &[u64]) {
        self.stack.clear();
        for (depth, frame) in frames.iter().enumerate().rev() {
            match Frame::unpack(*frame) {
                Frame::InModule { module, address } => self.push_module_frames(module, address, depth == 0),
                Frame::Bare(address) => {
                    let name = self.jit_name(thread.pid, address).unwrap_or("[generated code]".into());
                    self.push_named("[jit]", name);
                }
                Frame::Kernel(address) => {
                    let name =
                        self.kernel.get_or_init(kernel_symbols).find(address, || None).unwrap_or("[kernel]").to_owned();
                    self.push_named("[kernel]", name);
                }
                Frame::Cut => self.push_named("[rprof]", CUT_FRAME.into()),
                Frame::Omitted => self.push_named("[rprof]", "[frames omitted]".into()),
            }
        }
        self.writer.sample(time, thread, count, &self.stack);
    }

    fn jit_name(&mut self, process: u32, address: u64) -> Option<String> {
        let (map, read_in) = self.jit_maps.get_mut(&process)?;
        if std::mem::replace(read_in, self.batches) != self.batches {
            map.refresh();
        }
        map.find(address).map(str::to_owned)
    }

    fn push_named(&mut self, library: &str, name: String) {
        let mapping = self.writer.mapping(library, &[]);
        let frame = self.writer.frame(mapping, 0, &name.into());
        // Nameless code is one frame however deep it goes, as nothing tells its functions apart.
        if library != "[jit]" || self.stack.last() != Some(&frame) {
            self.stack.push(frame);
        }
    }

    fn push_module_frames(&mut self, number: u32, address: u64, innermost: bool) {
        let Some(module) = self.modules.get_mut(&number) else {
            return self.push_named("[rprof]", "[unknown library]".into());
        };
        if module.is_ours {
            // A hook is no part of the program's stack, but time in it must not pass for the program's.
            return if innermost {
                self.push_named("[rprof]", "[rprof]".into())
            };
        }
        let frames = module.frames.entry(address).or_insert_with(|| {
            let build_id = module.symbols.as_ref().map_or(&[][..], |symbols| symbols.binary.build_id());
            let mapping = self.writer.mapping(&module.path, build_id);
            let gone = || vec![Location::from(format!("[{} was not found]", module.path))];
            let chain = module.symbols.as_mut().map_or_else(gone, |symbols| symbols.locate(address));
            chain.iter().map(|location| self.writer.frame(mapping, address, location)).collect()
        });
        self.stack.extend(&**frames);
    }
}
