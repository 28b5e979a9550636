//! What a shell command starts with, as far as its text alone can tell.

use std::path::Path;

/// A word with one of these means something else by the time that the shell has read it.
const SPECIAL: &str = "$`*?[]{}()<>|&;~!";

/// Programs that decide what the words after them are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    /// Runs the command that follows `operands` words of its own.
    Wrapper {
        operands: usize,
    },
    /// Reads a script into the running shell.
    Source,
    Shell,
    Bash,
    /// Runs a script in some other language.
    Interpreter,
    Other,
}

impl Program {
    pub(super) fn named(path: &str) -> Self {
        let name = Path::new(path).file_name().and_then(|name| name.to_str());
        let is_version = |c: char| c.is_ascii_digit() || c == '.';
        match name.map_or(path, |name| name.trim_end_matches(is_version)) {
            "env" | "exec" | "nice" | "nohup" | "sudo" => Self::Wrapper { operands: 0 },
            "timeout" => Self::Wrapper { operands: 1 },
            "." | "source" => Self::Source,
            "sh" | "dash" | "ksh" | "zsh" => Self::Shell,
            "bash" => Self::Bash,
            "python" | "perl" | "ruby" => Self::Interpreter,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Start {
    pub program: String,
    /// The file that `program` is to interpret.
    pub script: Option<String>,
}

/// The first program of `command`, past assignments and wrappers. `None` where only running it
/// would show which that is.
pub(super) fn start_of(command: &str) -> Option<Start> {
    let mut words = Vec::new();
    for word in shlex::Shlex::new(command.trim_start().lines().next()?) {
        let bare = word.trim_end_matches(';');
        // A function is being defined.
        if word.starts_with('(') {
            return None;
        }
        if bare.is_empty() || bare.contains(|c| SPECIAL.contains(c)) {
            break;
        }
        words.push(bare.to_owned());
        if bare != word {
            break;
        }
    }
    let mut words = words.into_iter();
    loop {
        let program = words.next().filter(|word| !word.starts_with('-'))?;
        match (program.split_once('='), Program::named(&program)) {
            (Some(("PATH", _)), _) => return None,
            (Some(_), _) => {}
            (None, Program::Wrapper { operands }) => {
                for _ in 0..operands {
                    words.next().filter(|word| !word.starts_with('-'))?;
                }
            }
            (None, Program::Other) => {
                return Some(Start {
                    program,
                    script: None,
                });
            }
            // An option may stand for the script, as `-c` does. A shell looks for a bare name in `PATH`.
            (None, kind) => {
                let is_file = |word: &String| {
                    !word.starts_with(['-', '+'])
                        && (kind == Program::Interpreter || word.contains('/'))
                };
                let script = words.find(|word| !is_plain_option(word)).filter(is_file);
                return Some(Start { program, script });
            }
        }
    }
}

/// Common options that take no value, and so leave the script next.
fn is_plain_option(word: &str) -> bool {
    ["-u", "-x", "-eu", "-ex", "-eux"].contains(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_and_its_script_are_found_past_assignments_and_wrappers() {
        for (command, program, script) in [
            ("/opt/check -w $LIMIT | tail -1", "/opt/check", None),
            (
                "LANG=C timeout 5 env A=b '/opt/my check'; echo",
                "/opt/my check",
                None,
            ),
            ("python3.11 -u check.py", "python3.11", Some("check.py")),
            (
                "/bin/bash -eu /opt/check.sh 2>&1",
                "/bin/bash",
                Some("/opt/check.sh"),
            ),
            (". /etc/site.env && check", ".", Some("/etc/site.env")),
            ("sh -c /opt/check", "sh", None),
            ("perl -e 'print 1/2'", "perl", None),
            ("sh; /opt/check", "sh", None),
            ("sh\n/opt/check", "sh", None),
        ] {
            let wanted = Start {
                program: program.into(),
                script: script.map(String::from),
            };
            assert_eq!(start_of(command), Some(wanted), "{command}");
        }
    }

    #[test]
    fn nothing_is_guessed_where_the_shell_has_the_last_word() {
        for command in [
            "$HOME/check",
            "/opt/*/check",
            "f () { true; }; f",
            "(cd /opt && ./check)",
            "PATH=/opt check",
            "limit=5; check",
            "timeout -k 1 5 check",
            "sudo -u nagios check",
            "# a remark",
        ] {
            assert_eq!(start_of(command), None, "{command}");
        }
    }
}
