//! Answers the processes that ask how to patch a binary, and records what was patched and what was not.
//!
//! Planning for a large library takes seconds, so it has a thread of its own. Each file is planned for once.

use super::files::{identity, real_path};
use super::listener::Letter;
use super::recorder::Feed;
use crate::perfetto::proto::functions::{Patched, patched::Skipped};
use crate::perfetto::proto::trace_packet::Data;
use crate::symbols::{Binary, Plan, Selection};
use crate::wire::plan::{Header, Plain};
use crate::wire::{FileId, Message};
use nix::fcntl::{FcntlArg, fcntl};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};

enum News {
    /// With [`Plan::matched`].
    Planned(Patched, Vec<bool>),
    Note(String),
}

#[derive(Default)]
pub struct Patcher {
    selection: Selection,
    planner: Option<(Sender<Letter>, Receiver<News>)>,
    matched: FxHashSet<usize>,
}

impl Patcher {
    pub fn new(selection: Selection) -> Self {
        Self { selection, ..Self::default() }
    }

    /// The sender waits until the letter is dropped.
    pub fn take(&mut self, letter: Letter) {
        let (letters, _) = self.planner.get_or_insert_with(|| {
            let ((letters, inbox), (outbox, news)) = (mpsc::channel(), mpsc::channel());
            let mut planner = Planner { selection: self.selection.clone(), plans: FxHashMap::default(), outbox };
            let work = move || inbox.into_iter().for_each(|letter| _ = planner.answer(letter));
            // Demanglers recurse.
            let thread = std::thread::Builder::new().name("rprof-planner".into()).stack_size(16 << 20);
            let _ = thread.spawn(work).inspect_err(|error| tracing::error!("cannot start a thread: {error}"));
            (letters, news)
        });
        let _ = letters.send(letter);
    }

    pub fn report(&mut self, feed: &mut Feed) {
        let news: Vec<_> = self.planner.iter().flat_map(|(_, news)| news.try_iter()).collect();
        news.into_iter().for_each(|news| self.record(news, feed));
    }

    fn record(&mut self, news: News, feed: &mut Feed) {
        match news {
            News::Planned(patched, matched) => {
                self.matched.extend((0..matched.len()).filter(|index| matched[*index]));
                feed.record(Data::Patched(patched));
            }
            News::Note(note) => feed.note(note),
        }
    }

    /// For a program in which the library cannot work.
    pub fn pass_over(&self, program: &str, feed: &mut Feed) {
        if !self.selection.wanted.is_empty() {
            feed.note(format!(
                "no function of {program} was patched: that takes a program that is linked dynamically with glibc, \
                 and not written in Go"
            ));
        }
    }

    pub fn finish(&mut self, feed: &mut Feed) {
        let Some((letters, news)) = self.planner.take() else { return self.pass_over("the command", feed) };
        drop(letters);
        news.into_iter().for_each(|news| self.record(news, feed));
        let unless = if self.selection.excluded.is_empty() { "" } else { " that --exclude leaves" };
        for (_, regex) in self.selection.wanted.iter().enumerate().filter(|(index, _)| !self.matched.contains(index)) {
            feed.note(format!(
                "--functions '{regex}' matches no function{unless}; names are as in rprof report, and an inlined or \
                 stripped function has none"
            ));
        }
    }
}

struct Planner {
    selection: Selection,
    plans: FxHashMap<FileId, Plan>,
    outbox: Sender<News>,
}

impl Planner {
    fn answer(&mut self, Letter { message, files, connection: _connection, .. }: Letter) -> Option<()> {
        let mut files = files.into_iter();
        let Some(file) = files.next() else {
            let note = "a binary was not patched: the program could not open its file";
            return self.outbox.send(News::Note(note.into())).ok();
        };
        let (id, binary) = (identity(&file)?, Binary::new(real_path(&file).unwrap_or_default(), file));
        let plan = self.plans.entry(id).or_insert_with(|| {
            let mut plan = self.selection.plan(&binary);
            if plan.matched.contains(&true) {
                let skipped = plan.skipped.drain(..).map(|(name, reason)| Skipped { name, reason: reason.into() });
                let patched = Patched { library: binary.name(), count: plan.header.stubs, skipped: skipped.collect() };
                let _ = self.outbox.send(News::Planned(patched, plan.matched.clone()));
            }
            plan
        });
        let failure = match message {
            // Another thread is still loading it, and will ask for its plan.
            Message::Late if plan.header.announces == 1 => return None,
            Message::Late => "it has no _init to tell of its dlopen; link it without -nostartfiles, or preload it",
            Message::OldUnwinder => "exceptions would abort with this LLVM libunwind; use version 14 or later",
            Message::Unpatched => {
                "the system forbids writing to code, there is no free memory near it, or its code differs from its file"
            }
            _ => {
                // Only a memory file has seals, and writing to one cannot block.
                let answer = files.next().filter(|file| fcntl(file, FcntlArg::F_GET_SEALS).is_ok())?;
                answer.write_all_at(&plan.body, size_of::<Header>() as u64).ok()?;
                return answer.write_all_at(plan.header.bytes(), 0).ok();
            }
        };
        let note = || News::Note(format!("functions of {} were not patched: {failure}", binary.name()));
        (plan.header.stubs > 0).then(|| _ = self.outbox.send(note()))
    }
}
