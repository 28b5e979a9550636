//! `scan`: the incidents in a saved kernel log or, as JSON Lines, its records.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpunode_core::{
    kernel_log::{Digest, Episode, Kind, LINE_LIMIT, Logged, Rating, Settings},
    pci::PciAddress,
    text::{counted, one_line},
};
use gpunoded::observe::kernel_log::{self, ScanError, Scanned};
use serde::Serialize;

use crate::{Exit, Session, gzip, session::remark};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Saved dmesg, journalctl, syslog, /dev/kmsg, conman or nvidia-bug-report text, plain or gzip; - reads standard input
    file: PathBuf,
}

#[derive(Serialize)]
struct Row<'a> {
    kind: Kind,
    code: Option<u32>,
    /// Without the function, which an Xid does not give.
    pci: Option<String>,
    #[serde(flatten)]
    rating: Rating<'a>,
    port: Option<PciAddress>,
    pid: Option<u32>,
    program: Option<String>,
    line: u64,
    time: &'a str,
    host: &'a str,
    count: u64,
    text: String,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let context = session.context()?;
    let settings = &context.config.kernel_log;
    let refuse = |cause: &dyn std::fmt::Display| {
        Exit::Usage.because(format!("cannot scan {}: {cause}", arguments.file.display()))
    };
    let input = open(&arguments.file).map_err(|cause| refuse(&cause))?;
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut digest = Digest::default();
    let scanned = kernel_log::scan(input, settings, |logged| {
        let rating = digest.add(&logged, settings);
        if session.json {
            write_row(&mut output, &logged, rating)?;
        }
        Ok(())
    })
    .map_err(|error| match error {
        ScanError::Deliver(cause) => cause.into(),
        cause => refuse(&cause),
    });
    if !session.json {
        // Those before a damaged part are worth having too.
        write_incidents(&mut output, &digest, settings)?;
    }
    output.flush()?;
    let scanned = scanned?;
    if !session.json {
        write_total(&mut output, &digest, scanned, settings)?;
    }
    output.flush()?;
    remark_on_skipped(scanned, if session.json { 0 } else { digest.left_out });
    Ok(Exit::Done)
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return gzip::unpacked(io::stdin().lock());
    }
    if path.metadata()?.file_type().is_char_device() && path != Path::new("/dev/null") {
        return Err(io::Error::other(
            "a device has no end; for this node's log, run `dmesg | gpunodectl scan -`",
        ));
    }
    gzip::unpacked(File::open(path)?)
}

fn write_row(output: &mut impl Write, logged: &Logged, rating: Rating<'_>) -> io::Result<()> {
    let record = &logged.record;
    let row = Row {
        kind: record.topic.kind,
        code: record.topic.code,
        pci: record.pci.map(PciAddress::slot),
        rating,
        port: record.pci.filter(|_| record.on_port),
        pid: record.pid,
        program: record.program.as_deref().map(one_line),
        line: logged.line,
        time: &one_line(&logged.time),
        host: &one_line(&logged.host),
        count: logged.count,
        text: one_line(&record.text),
    };
    serde_json::to_writer(&mut *output, &row)?;
    output.write_all(b"\n")
}

fn write_incidents(
    output: &mut impl Write,
    digest: &Digest,
    settings: &Settings,
) -> io::Result<()> {
    for episode in &digest.episodes {
        let Some(rating) = episode.rate(settings) else {
            continue;
        };
        let effect = match (rating.response.drains(), episode.on_port) {
            (true, true) => "would drain if a GPU is below this port",
            (true, false) => "would drain",
            (false, _) => "would not drain",
        };
        let text = format!(
            "{}\n  {}\n  blame: {}; {effect}\n  next:  {}\n",
            place(episode),
            one_line(&episode.summary(settings)),
            rating.blame,
            one_line(&rating.action())
        );
        writeln!(output, "{}", crate::render::wrap::for_stdout(text))?;
    }
    Ok(())
}

fn write_total(
    output: &mut impl Write,
    digest: &Digest,
    scanned: Scanned,
    settings: &Settings,
) -> io::Result<()> {
    if scanned.lines == 0 {
        return writeln!(output, "Cannot tell: the log is empty.");
    }
    let lines = counted(scanned.lines as usize, "line");
    let skipped = scanned.skipped();
    if digest.records == 0 && skipped > 0 {
        return writeln!(
            output,
            "Cannot tell: found no record, but skipped {skipped} of {lines}."
        );
    }
    if digest.records == 0 {
        return writeln!(output, "No GPU errors from the kernel in {lines}.");
    }
    let ratings = (digest.episodes.iter()).filter_map(|episode| episode.rate(settings));
    let draining = ratings.filter(|rating| rating.response.drains()).count();
    writeln!(
        output,
        "{} from {} in {lines}; {draining} would drain.",
        counted(digest.episodes.len(), "incident"),
        counted(digest.records as usize, "record"),
    )
}

/// `gn017  0000:3b:00.0  line 12  at 8123.400100  program solver  pid 4821`
fn place(episode: &Episode) -> String {
    let given = |text: &str| Some(one_line(text)).filter(|text| !text.is_empty());
    let parts = [
        given(&episode.host),
        episode.pci.map(|pci| pci.to_string()),
        Some(format!("line {}", episode.line)),
        given(&episode.time).map(|time| format!("at {time}")),
        episode
            .program
            .as_deref()
            .and_then(given)
            .map(|name| format!("program {name}")),
        episode.pid.map(|pid| format!("pid {pid}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

fn remark_on_skipped(scanned: Scanned, left_out: u64) {
    if scanned.lines == 0 {
        remark("the log is empty; dmesg and journalctl -k may need root");
    }
    let too_long = format!("of more than {} KiB", LINE_LIMIT / 1024);
    let foreign =
        "with a GPU error that is not the kernel's own, or is in a form that scan does not know";
    let binary = "of compressed data or in another encoding; scan each file by itself";
    let complaint = "in which a tool says that it could not give the log";
    let too_many = "past the limit on incidents; --json lists every record";
    for (count, noun, why) in [
        (scanned.overlong, "line", too_long.as_str()),
        (scanned.passed_over, "line", foreign),
        (scanned.binary, "line", binary),
        (scanned.complaints, "line", complaint),
        (left_out, "record", too_many),
    ] {
        if count > 0 {
            remark(&format!("skipped {} {why}", counted(count as usize, noun)));
        }
    }
}
