//! The thread that owns the ledger, so that neither its disk nor a user's question holds up the loop.

use std::{
    collections::VecDeque,
    fs,
    path::PathBuf,
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use gpunode_core::{
    ledger::{self, Conclusion, Entry, Job, Served, Sign, Span, Trace, Weight},
    node::{Event, Refusal},
};
use jiff::Timestamp;
use tracing::warn;

use crate::{
    Context,
    inbox::{LedgerQuery, Message, Reply},
    os::clock,
    outputs::scheduler,
    store::ledger::{Ledger, is_damage},
};

const TRIM_EVERY: Duration = Duration::from_secs(3600);
/// How many entries wait for a full disk.
const BACKLOG_LIMIT: usize = 10_000;
const JOBS_IN_A_FAULT: u32 = 50;
const JOBS_LISTED: u32 = 1000;
const STAYS_TRACED: usize = 20;
const COMMENTS_REMEMBERED: usize = 100;

enum Task {
    Write(Context, Entry),
    ListServed(Served),
    Answer(Question, Reply),
}

/// A [`LedgerQuery`] with what only the state knows.
pub(super) struct Question {
    pub query: LedgerQuery,
    /// For [`LedgerQuery::Gpu`].
    pub served: Served,
    pub watching_since: Option<Timestamp>,
}

pub(super) struct Bookkeeper {
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
}

impl Bookkeeper {
    pub(super) fn start(context: &Context, to_loop: Sender<Message>) -> Self {
        let (tasks, inbox) = mpsc::channel();
        let mut books = Books {
            path: context.config.paths.state_dir.join("ledger.db"),
            ledger: None,
            backlog: Vec::new(),
            trimmed: None,
            is_failing: false,
            commented: VecDeque::new(),
        };
        let thread = thread::spawn(move || {
            while let Ok(first) = inbox.recv() {
                for task in [first]
                    .into_iter()
                    .chain(inbox.try_iter().take(BACKLOG_LIMIT / 10))
                {
                    books.take(task, &to_loop);
                }
                books.flush();
            }
        });
        Self { tasks, thread }
    }

    pub(super) fn write(&self, context: &Context, entry: Entry) {
        let _ = self.tasks.send(Task::Write(context.clone(), entry));
    }

    pub(super) fn list_served(&self, served: Served) {
        let _ = self.tasks.send(Task::ListServed(served));
    }

    pub(super) fn answer(&self, question: Question, reply: Reply) {
        let _ = self.tasks.send(Task::Answer(question, reply));
    }

    /// Returns once all that it was given is written.
    pub(super) fn finish(self) {
        drop(self.tasks);
        let _ = self.thread.join();
    }
}

struct Books {
    path: PathBuf,
    ledger: Option<Ledger>,
    backlog: Vec<Entry>,
    trimmed: Option<Instant>,
    is_failing: bool,
    /// The starts of the latest jobs that have had their comment.
    commented: VecDeque<Timestamp>,
}

impl Books {
    fn take(&mut self, task: Task, to_loop: &Sender<Message>) {
        match task {
            Task::Write(context, entry) => {
                let trouble =
                    trouble_in(&entry).filter(|_| context.config.scheduler.comment_on_jobs);
                self.backlog.push(entry);
                if let Some((gpu, span)) = trouble {
                    self.comment_on_jobs(&context, &gpu, span);
                }
            }
            Task::ListServed(asked) => {
                if let Ok(served) = self.read(|ledger| ledger.served(asked, None, JOBS_IN_A_FAULT))
                {
                    let _ = to_loop.send(Message::Event(Event::Served(served)));
                }
            }
            Task::Answer(question, reply) => {
                let answer = self.read(|ledger| answer(ledger, question));
                let _ =
                    reply.try_send(answer.map_err(|error| Refusal::Refused(format!("{error:#}"))));
            }
        }
    }

    fn read<T>(&mut self, ask: impl FnOnce(&Ledger) -> Result<T>) -> Result<T> {
        self.flush();
        // Without what is still to be written, a job could look clean.
        anyhow::ensure!(
            self.backlog.is_empty(),
            "the ledger {} cannot be written; is its disk full?",
            self.path.display()
        );
        self.with_ledger(|ledger| ask(ledger))
    }

    fn flush(&mut self) {
        if self.backlog.is_empty() {
            return;
        }
        let backlog = std::mem::take(&mut self.backlog);
        let is_trim_due = self.trimmed.is_none_or(|then| then.elapsed() > TRIM_EVERY);
        let written = self.with_ledger(|ledger| {
            ledger.write(&backlog)?;
            is_trim_due
                .then(|| ledger.trim(clock::now().wall))
                .transpose()
        });
        match &written {
            Ok(trimmed) => self.trimmed = trimmed.map(|()| Instant::now()).or(self.trimmed),
            Err(error) => {
                if !self.is_failing {
                    warn!("{error:#}");
                }
                self.backlog = within_limit(backlog);
            }
        }
        self.is_failing = written.is_err();
    }

    /// A damaged file is set aside, so that the next use starts a new one.
    fn with_ledger<T>(&mut self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
        let opened = self
            .ledger
            .take()
            .map_or_else(|| Ledger::open(&self.path), Ok);
        let done = opened.and_then(|mut ledger| {
            let done = work(&mut ledger)?;
            self.ledger = Some(ledger);
            Ok(done)
        });
        if done.as_ref().is_err_and(is_damage) {
            let aside = self.path.with_added_extension(
                clock::now()
                    .wall
                    .strftime("set-aside-%Y%m%dT%H%M%SZ")
                    .to_string(),
            );
            warn!("the ledger is damaged, and becomes {}", aside.display());
            let _ = fs::rename(&self.path, aside);
        }
        done.with_context(|| format!("cannot use the ledger {}", self.path.display()))
    }

    fn comment_on_jobs(&mut self, context: &Context, gpu: &str, span: Span) {
        let traces = self.read(|ledger| {
            let jobs = ledger.jobs_on(gpu, span)?.into_iter();
            jobs.map(|job| Ok((job.scheduler, trace(ledger, &job, None)?)))
                .collect::<Result<Vec<_>>>()
        });
        for (kind, trace) in traces.unwrap_or_default() {
            if trace.conclusion == Conclusion::Hardware && !self.commented.contains(&trace.start) {
                self.commented.truncate(COMMENTS_REMEMBERED);
                self.commented.push_front(trace.start);
                let context = context.clone();
                thread::spawn(move || scheduler::comment_on_job(&context, kind, &trace));
            }
        }
    }
}

/// The card and the time in which `entry` may show that the hardware broke a job.
fn trouble_in(entry: &Entry) -> Option<(String, Span)> {
    match entry {
        Entry::Sign(sign) if sign.weight == Weight::Hardware => {
            Some((sign.gpu.clone()?, sign.span))
        }
        Entry::Tested(test) => {
            let from = test.failure.as_ref()?.last_passed.unwrap_or(Timestamp::MIN);
            Some((
                test.gpu.clone(),
                Span {
                    from,
                    to: test.began,
                },
            ))
        }
        _ => None,
    }
}

/// A backlog that has grown too long gives way to one sign, which keeps its jobs from looking clean.
fn within_limit(backlog: Vec<Entry>) -> Vec<Entry> {
    if backlog.len() <= BACKLOG_LIMIT {
        return backlog;
    }
    let signs = backlog.iter().filter_map(|entry| match entry {
        Entry::Sign(sign) => Some(sign.span.from),
        Entry::Tested(test) => Some(test.began),
        _ => None,
    });
    let now = clock::now().wall;
    vec![Entry::Sign(Sign::of_lost_records(Span {
        from: signs.min().unwrap_or(now),
        to: now,
    }))]
}

fn trace(ledger: &Ledger, job: &Job, watching_since: Option<Timestamp>) -> Result<Trace> {
    let (mut around, now) = (ledger.surroundings(job)?, clock::now().wall);
    around
        .watched
        .extend(watching_since.map(|from| Span { from, to: now }));
    Ok(ledger::trace(job, &around, now))
}

fn answer(
    ledger: &Ledger,
    Question {
        query,
        served,
        watching_since,
    }: Question,
) -> Result<String> {
    Ok(match query {
        LedgerQuery::Job { id, viewer } => {
            let jobs = ledger.jobs_named(&id, viewer, STAYS_TRACED)?;
            let traces = jobs.iter().map(|job| trace(ledger, job, watching_since));
            serde_json::to_string(&traces.collect::<Result<Vec<_>>>()?)?
        }
        LedgerQuery::Gpu { viewer, .. } => {
            serde_json::to_string(&ledger.served(served, viewer, JOBS_LISTED)?)?
        }
        LedgerQuery::Counts(span) => serde_json::to_string(&ledger.counts(span)?)?,
    })
}
