//! `config check` and `config show`.

use std::path::PathBuf;

use anyhow::Result;
use gpunoded::config::{self, Setting};

use crate::{Exit, Session, render};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Read the config as the daemon would, and say what is wrong with it
    Check {
        /// The main file; the conf.d beside it is read too
        file: Option<PathBuf>,
    },
    /// Show every value, with the file and line that set it
    Show,
}

pub(crate) fn run(action: &Action, session: &Session) -> Result<Exit> {
    let load = |file: &Option<PathBuf>| {
        config::load(
            &*session.platform,
            file.as_deref().or(session.config_file.as_deref()),
        )
    };
    match action {
        Action::Check { file } => {
            let files = load(file)?.files;
            let lines: Vec<String> = files
                .iter()
                .map(|file| format!("{}: ok", file.display()))
                .collect();
            let text = || {
                if lines.is_empty() {
                    "no config file; the defaults apply".into()
                } else {
                    lines.join("\n")
                }
            };
            session.show(&serde_json::json!({ "files": files }), text)?;
        }
        Action::Show => {
            let settings = load(&None)?.settings();
            session.show(&settings, || render::table(settings.iter().map(row)))?;
        }
    }
    Ok(Exit::Done)
}

fn row(setting: &Setting) -> Vec<String> {
    let origin = setting
        .origin
        .as_ref()
        .map_or_else(|| "default".into(), ToString::to_string);
    let line = if setting.value.is_null() {
        format!("# {} is unset", setting.key)
    } else {
        format!("{} = {}", setting.key, setting.value)
    };
    vec![line, format!("# {origin}")]
}
