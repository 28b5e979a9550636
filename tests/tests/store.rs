//! The state file: damaged, newer, lost, restored, and on a disk that takes no writes.

mod rig;

use std::{fs, path::Path, process::Command};

use gpunode_core::report::{DrainedBy, Verdict};
use gpunode_sim::cpu_device::DeviceFault;
use rig::{Rig, Run};
use rustix::process::Signal;

type Outcome = anyhow::Result<()>;

fn run_sql(database: &Path, sql: &str) -> Outcome {
    Ok(rusqlite::Connection::open(database)?.execute_batch(sql)?)
}

/// Damages a file that holds a drain, and follows the node until it is back in service.
fn stays_drained_until_cleared(cause: &str, damage: impl FnOnce(&Path) -> Outcome) -> Outcome {
    let rig = Rig::new(1);
    let daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    daemon.end(Signal::TERM)?;
    damage(&rig.paths.database())?;
    let damaged = fs::read(rig.paths.database())?;

    let daemon = rig.start();
    rig.ctl(&["status"])
        .exits(1)
        .says(cause)
        .says("gpunodectl clear state-file");
    rig.ctl(&["resume"]).exits(1).says("nothing changed");
    assert_eq!(fs::read(rig.paths.database())?, damaged);

    let answer = rig.ctl(&["clear", "state-file"]).exits(0).stdout;
    let aside = answer
        .lines()
        .next()
        .and_then(|line| line.rsplit(' ').next())
        .unwrap_or_default();
    assert_eq!(fs::read(aside)?, damaged);
    daemon.end(Signal::KILL)?;
    let _daemon = rig.start();
    rig.ctl(&["status"]).exits(1).says("fan");
    rig.ctl(&["resume"]).exits(0).says("HEALTHY");
    Ok(())
}

#[test]
fn a_file_of_noise_drains_the_node() -> Outcome {
    stays_drained_until_cleared("not a database", |path| Ok(fs::write(path, [0x5a; 8192])?))
}

#[test]
fn an_emptied_file_is_not_taken_for_a_new_one() -> Outcome {
    stays_drained_until_cleared("not a gpunode state file", |path| Ok(fs::write(path, "")?))
}

#[test]
fn a_truncated_file_drains_the_node() -> Outcome {
    stays_drained_until_cleared("malformed", |path| {
        Ok(fs::File::options().write(true).open(path)?.set_len(6000)?)
    })
}

#[test]
fn a_garbled_row_drains_the_node() -> Outcome {
    stays_drained_until_cleared("corrupt", |path| {
        run_sql(
            path,
            "UPDATE state SET json = '{\"by\":' WHERE part = 'drain'",
        )
    })
}

#[test]
fn a_file_from_a_newer_release_drains_the_node() -> Outcome {
    stays_drained_until_cleared("from a newer gpunode", |path| {
        run_sql(path, "PRAGMA user_version = 99")
    })
}

#[test]
fn holds_made_while_the_file_is_damaged_outlive_a_reboot_and_the_repair() -> Outcome {
    for restores in [false, true] {
        let rig = Rig::new(1);
        rig.start().end(Signal::TERM)?;
        let backup = fs::read(rig.paths.database())?;
        fs::write(rig.paths.database(), [0x5a; 8192])?;
        let daemon = rig.start();
        rig.ctl(&["drain", "--reason", "fan"]).exits(0);
        rig.ctl(&["pause", "--reason", "upgrade"]).exits(0);
        daemon.end(Signal::KILL)?;
        fs::remove_dir_all(&rig.paths.runtime_dir)?;

        if restores {
            fs::write(rig.paths.database(), backup)?;
        }
        let daemon = rig.start();
        if !restores {
            rig.ctl(&["clear", "state-file"]).exits(0);
        }
        assert_eq!(
            rig.status().drained_by,
            [DrainedBy::Operator, DrainedBy::Pause]
        );
        rig.ctl(&["resume"]).exits(1);
        rig.ctl(&["unpause"]).exits(0);
        daemon.end(Signal::KILL)?;
        let _daemon = rig.start();
        rig.wait_for_verdict(Verdict::Healthy);
    }
    Ok(())
}

/// `fill` makes writes to the state folder fail, and `free` mends that.
fn drains_but_does_not_resume(
    rig: &Rig,
    fill: impl FnOnce() -> Outcome,
    free: impl FnOnce() -> Outcome,
) -> Outcome {
    let daemon = rig.start();
    fill()?;
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    rig.ctl(&["resume"]).exits(1).says("could not be stored");
    assert_eq!(rig.status().drained_by, [DrainedBy::Operator]);
    assert!(rig.paths.standing_drain().exists());

    daemon.end(Signal::KILL)?;
    free()?;
    let daemon = rig.start();
    daemon.end(Signal::KILL)?;
    fs::remove_dir_all(&rig.paths.runtime_dir)?;
    let _daemon = rig.start();
    assert_eq!(rig.status().drained_by, [DrainedBy::Operator]);
    rig.ctl(&["resume"]).exits(0).says("HEALTHY");
    Ok(())
}

#[test]
fn when_writes_fail_a_drain_takes_effect_and_a_resume_is_refused() -> Outcome {
    let rig = Rig::new(1);
    // SQLite cannot make its journal where a folder stands.
    let journal = rig.paths.state_dir.join("state.db-journal");
    let block = || {
        gpunode_sim::stage::eventually(|| fs::create_dir(&journal).ok())
            .ok_or(anyhow::anyhow!("always busy"))
    };
    drains_but_does_not_resume(&rig, block, || Ok(fs::remove_dir(&journal)?))
}

#[test]
#[ignore = "needs root, in a private mount namespace"]
fn on_a_full_disk_a_drain_takes_effect_and_a_resume_is_refused() -> Outcome {
    let rig = Rig::new(1);
    let (folder, filler) = (&rig.paths.state_dir, rig.paths.state_dir.join("filler"));
    fs::create_dir_all(folder)?;
    Run::of(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=1m", "full"])
            .arg(folder),
    )
    .exits(0);
    let fill = || {
        assert!(fs::write(&filler, vec![1; 2 << 20]).is_err());
        Ok(())
    };
    drains_but_does_not_resume(&rig, fill, || Ok(fs::remove_file(&filler)?))?;
    Run::of(Command::new("umount").arg(folder)).exits(0);
    Ok(())
}

#[test]
#[ignore = "needs root, in a private mount namespace"]
fn on_a_read_only_disk_a_drain_and_a_fault_keep_jobs_away_across_a_restart() -> Outcome {
    let rig = Rig::new(1);
    let folder = &rig.paths.state_dir;
    let mount = |options| {
        Run::of(
            Command::new("mount")
                .args(["-o", options])
                .args([folder, folder]),
        )
        .exits(0)
    };
    rig.start().end(Signal::TERM)?;
    mount("bind,ro");
    let daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"])
        .exits(0)
        .says("a reboot would forget it");
    rig.node.log_xid(0, 79, "GPU has fallen off the bus.")?;
    rig.wait_for("the fault", |report| !report.faults.is_empty());
    daemon.end(Signal::TERM)?;
    rig.ctl(&["hook", "nhc"]).exits(1).says("xid79");

    let daemon = rig.start();
    assert_eq!(
        rig.status().drained_by,
        [DrainedBy::Fault, DrainedBy::Operator]
    );
    daemon.end(Signal::TERM)?;
    Run::of(Command::new("umount").arg(folder)).exits(0);
    Ok(())
}

/// Makes a fault that no later look would find again.
fn fail_once(rig: &Rig) -> Outcome {
    rig.node.plant(0, DeviceFault::WrongBit(52))?;
    rig.ctl(&["diag", "gemm-fp64"]).exits(1);
    Ok(rig.node.mend_device(0)?)
}

fn fault_ids(rig: &Rig) -> Vec<String> {
    Vec::from_iter(rig.status().faults.into_iter().map(|fault| fault.id))
}

#[test]
fn a_fault_and_a_drain_outlive_a_restored_backup_and_a_deleted_file() -> Outcome {
    for (is_damaged, restores) in [(true, true), (false, true), (false, false)] {
        let rig = Rig::new(1);
        let file = rig.paths.database();
        rig.start().end(Signal::TERM)?;
        let backup = fs::read(&file)?;
        if is_damaged {
            fs::write(&file, [0x5a; 8192])?;
        }
        let daemon = rig.start();
        fail_once(&rig)?;
        rig.ctl(&["drain", "--reason", "fan"]).exits(0);
        daemon.end(Signal::TERM)?;
        match restores {
            true => fs::write(&file, backup)?,
            false => fs::remove_file(&file)?,
        }

        let _daemon = rig.start();
        assert_eq!(fault_ids(&rig), ["gemm-fp64-0000:19:00"]);
        assert_eq!(
            rig.status().drained_by,
            [DrainedBy::Fault, DrainedBy::Operator]
        );
    }
    Ok(())
}

#[test]
fn under_observe_only_an_operators_drain_outlives_damage() -> Outcome {
    let rig = Rig::new(1);
    rig.configure("node.observe-only = true");
    let daemon = rig.start();
    rig.ctl(&["drain", "--reason", "coolant leak"]).exits(0);
    daemon.end(Signal::TERM)?;
    fs::write(rig.paths.database(), [0x5a; 8192])?;
    let _daemon = rig.start();
    rig.ctl(&["hook", "nhc"]).exits(1).says("coolant leak");
    Ok(())
}

#[test]
fn the_history_is_bounded_and_keeps_the_newest() -> Outcome {
    let rig = Rig::new(1);
    rig.start().end(Signal::TERM)?;
    let copies = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20100)
                  INSERT INTO events (microseconds, json) SELECT microseconds, json FROM n, (SELECT * FROM events LIMIT 1)";
    run_sql(&rig.paths.database(), copies)?;
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "the newest"]).exits(0);
    let events = rig.events();
    assert_eq!(events.len(), 20_000);
    assert!(
        events
            .last()
            .is_some_and(|event| event.message.contains("the newest"))
    );
    Ok(())
}

#[test]
fn following_events_outlasts_a_restart_and_a_new_state_file() -> Outcome {
    let rig = Rig::new(1);
    let mut daemon = rig.start();
    let output = rig.paths.state_dir.with_file_name("followed");
    let mut follow = rig.command("ctl");
    follow
        .args(["events", "--follow"])
        .stdout(fs::File::create(&output)?);
    let mut follower = follow.spawn()?;
    let times_shown = |reason: &str| {
        let text = fs::read_to_string(&output).unwrap_or_default();
        text.lines()
            .filter(|line| line.contains("drain by") && line.ends_with(reason))
            .count()
    };
    let reasons = ["first", "second", "third"];
    for reason in reasons {
        rig.ctl(&["drain", "--reason", reason]).exits(0);
        gpunode_sim::stage::eventually(|| (times_shown(reason) > 0).then_some(()));
        daemon.end(Signal::KILL)?;
        if reason == "second" {
            fs::remove_file(rig.paths.database())?;
        }
        daemon = rig.start();
    }
    follower.kill()?;
    follower.wait()?;
    assert_eq!(reasons.map(times_shown), [1; 3]);
    Ok(())
}
