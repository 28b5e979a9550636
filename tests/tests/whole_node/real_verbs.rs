//! The transfer between nodes, from this machine's first port to its second. tests/rig/soft-roce runs these.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use gpunoded::platform::{Machine, Platform};
use serde_json::Value;

use crate::across::between;

const PORTS: [(&dyn Platform, usize); 2] = [(&Machine, 0), (&Machine, 1)];
const LIMIT: Duration = Duration::from_secs(120);

#[test]
#[ignore = "needs two RDMA ports that reach each other"]
fn sound_ports_move_every_byte() {
    let [first, second] = between(PORTS, (Duration::from_secs(1), LIMIT), &|_| {});
    assert_eq!(first, second);
    let traffic = first.unwrap();
    assert!(
        traffic.wrong.is_none() && traffic.gbps > Some(0.0),
        "{traffic:?}"
    );
}

#[test]
#[ignore = "needs two RDMA ports that reach each other"]
fn a_byte_that_changes_in_the_peers_memory_is_caught() {
    const OFFSET: u64 = 4096;
    let (own_memory, exposed) = (
        File::options().write(true).open("/proc/self/mem").unwrap(),
        Mutex::new(Vec::<u64>::new()),
    );
    let [first, second] = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let (own_memory, exposed) = (&own_memory, &exposed);
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(1))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                for memory in exposed.lock().unwrap().iter() {
                    own_memory.write_all_at(&[0x5a], memory + OFFSET).unwrap();
                }
            }
        });
        between(PORTS, (LIMIT, LIMIT), &|line| {
            let mut exposed = exposed.lock().unwrap();
            let line: Value = serde_json::from_str(line).unwrap();
            if let Some(address) = line["Ok"][0].as_str() {
                exposed.extend(serde_json::from_str::<Value>(address).unwrap()["memory"].as_u64());
            } else if line["Ok"].is_object() || line["Err"].is_string() {
                // The turn is over, and the memory is about to be freed.
                exposed.clear();
            }
        })
    });
    assert_eq!(first, second);
    let wrong = first.unwrap().wrong.unwrap();
    assert_eq!((wrong.count, wrong.offset), (1, OFFSET));
}
