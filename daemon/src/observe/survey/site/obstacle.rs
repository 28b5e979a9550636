//! Finds out why a site check cannot run, without running it.
//!
//! It names only what it is sure of, since an obstacle turns a failure into unknown.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::fs::MetadataExt,
};

use gpunode_core::{
    rules::SiteCheck,
    text::{one_line, shorten},
};

use super::{
    SHELL,
    words::{Program, start_of},
};
use crate::{
    Stop,
    os::command::{self, Finished},
};

/// The kernel reads no more of a `#!` line.
const FIRST_LINE_LIMIT: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("the command is not valid: {0}")]
    Syntax(String),
    #[error("cannot run {0:?}: not found")]
    Missing(String),
    #[error("cannot run {0:?}: not an executable file")]
    NotExecutable(String),
    #[error("cannot run {script:?}: its interpreter {interpreter:?} is not found")]
    NoInterpreter { script: String, interpreter: String },
}

/// Looks at the command's syntax, its first program, and the script that this is or is given.
pub fn obstacle(check: &SiteCheck, stop: &Stop) -> Option<Obstacle> {
    Inspection { check, stop }.command().err()
}

struct Inspection<'a> {
    check: &'a SiteCheck,
    stop: &'a Stop,
}

impl Inspection<'_> {
    fn command(&self) -> Result<(), Obstacle> {
        self.parse(SHELL, &["-c", &self.check.command])?;
        let Some(start) = start_of(&self.check.command) else {
            return Ok(());
        };
        if let Some(file) = self.locate(&start.program)? {
            self.executable(&file)?;
        }
        match start.script {
            Some(script) if is_missing(&script) => Err(Obstacle::Missing(script)),
            Some(script) => self.script(&start.program, &script),
            None => Ok(()),
        }
    }

    /// The file that the shell would run. A built-in command or a keyword has none.
    fn locate(&self, program: &str) -> Result<Option<String>, Obstacle> {
        let missing = || Err(Obstacle::Missing(program.into()));
        if program.contains('/') {
            return if is_missing(program) {
                missing()
            } else {
                Ok(Some(program.into()))
            };
        }
        match self.ask(SHELL, &["-c", r#"command -v "$0""#, program]) {
            Some(answer) if !answer.succeeded() => missing(),
            answer => Ok(answer
                .map(|answer| answer.stdout.trim_end().to_owned())
                .filter(|found| found.contains('/'))),
        }
    }

    /// By the mode and not by our own rights: a user may be checking the config of root's daemon.
    fn executable(&self, file: &str) -> Result<(), Obstacle> {
        if fs::metadata(file).is_ok_and(|found| !found.is_file() || found.mode() & 0o111 == 0) {
            return Err(Obstacle::NotExecutable(file.into()));
        }
        let Some(interpreter) = interpreter_of(file) else {
            return Ok(());
        };
        match self.locate(&interpreter) {
            Ok(_) => self.script(&interpreter, file),
            Err(_) => Err(Obstacle::NoInterpreter {
                script: file.into(),
                interpreter,
            }),
        }
    }

    fn script(&self, interpreter: &str, file: &str) -> Result<(), Obstacle> {
        if !fs::metadata(file).is_ok_and(|found| found.is_file()) || File::open(file).is_err() {
            return Ok(());
        }
        match Program::named(interpreter) {
            Program::Source => self.parse(SHELL, &[file]),
            Program::Shell => self.parse(interpreter, &[file]),
            // A script may turn on these patterns as it runs, which `-n` would not see.
            Program::Bash => self.parse(interpreter, &["-O", "extglob", file]),
            Program::Interpreter | Program::Wrapper { .. } | Program::Other => Ok(()),
        }
    }

    /// With `-n`, a shell reads its commands and runs none.
    fn parse(&self, shell: &str, arguments: &[&str]) -> Result<(), Obstacle> {
        match self.ask(shell, &[&["-n"], arguments].concat()) {
            Some(answer) if !answer.succeeded() => {
                Err(Obstacle::Syntax(shorten(&one_line(&answer.stderr), 300)))
            }
            _ => Ok(()),
        }
    }

    /// `None` if the shell gave no answer.
    fn ask(&self, shell: &str, arguments: &[&str]) -> Option<Finished> {
        let (mut shell, limit) = (command::clean(shell), self.check.timeout.0);
        let finished = command::run(shell.args(arguments), limit, self.stop).ok()?;
        finished.status?.code().map(|_| finished)
    }
}

fn is_missing(file: &str) -> bool {
    fs::metadata(file)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// What runs `file`, if it is a script. The shell itself runs one that has no `#!` line.
fn interpreter_of(file: &str) -> Option<String> {
    let mut start = Vec::new();
    File::open(file)
        .ok()?
        .take(FIRST_LINE_LIMIT)
        .read_to_end(&mut start)
        .ok()?;
    let start = String::from_utf8_lossy(&start);
    let Some(line) = start.split('\n').next()?.strip_prefix("#!") else {
        return (!start.contains('\0')).then(|| SHELL.into());
    };
    // The kernel takes a carriage return for part of the name.
    let mut words = line.split([' ', '\t']).filter(|word| !word.is_empty());
    let first = words.next()?;
    match Program::named(first) {
        Program::Wrapper { .. } => words.next().filter(|word| !word.starts_with('-')),
        _ => Some(first),
    }
    .map(String::from)
}
