//! A thread in rank 0's process that takes a message from each rank, and hands all of them to each.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    thread,
    time::Duration,
};

use gpunode_core::burn::Halt;
use gpunode_kernels::burn::{collective::Waiting, device::Result};

const LOOK_UP_INTERVAL: Duration = Duration::from_millis(10);

fn remote(error: io::Error) -> Halt {
    Halt::Hung(format!("NCCL error 6: a remote process has gone: {error}"))
}

/// Gives the hub's path. Nodes in other network namespaces can reach a path too.
pub(super) fn start() -> Result<String> {
    let path = format!("/tmp/gpunode-sim-nccl-{:016x}", fastrand::u64(..));
    let (listener, socket) = (UnixListener::bind(&path).map_err(remote)?, path.clone());
    thread::spawn(move || serve(&listener, &socket));
    Ok(path)
}

fn serve(listener: &UnixListener, path: &str) -> Result<()> {
    let mut ranks = BTreeMap::new();
    loop {
        let (stream, _) = listener.accept().map_err(remote)?;
        let seat = receive(&stream, &|| Ok(()))?;
        ranks.insert(seat[0] as usize, stream);
        if ranks.len() == seat[1] as usize {
            break;
        }
    }
    std::fs::remove_file(path).map_err(remote)?;
    loop {
        let messages = ranks.values().map(|stream| receive(stream, &|| Ok(())));
        let messages = messages.collect::<Result<Vec<_>>>()?;
        // Rank 0 is served last, since its process may then end.
        for stream in ranks.values().rev() {
            messages
                .iter()
                .try_for_each(|message| send(stream, message))?;
        }
    }
}

pub(super) fn connect(path: &str, rank: usize, ranks: usize) -> Result<UnixStream> {
    let stream = UnixStream::connect(path).map_err(remote)?;
    stream
        .set_read_timeout(Some(LOOK_UP_INTERVAL))
        .map_err(remote)?;
    send(&stream, &[rank as f32, ranks as f32])?;
    Ok(stream)
}

/// Gives the messages of all ranks.
pub(super) fn swap(
    hub: &UnixStream,
    own: &[f32],
    ranks: usize,
    waiting: Waiting<'_>,
) -> Result<Vec<Vec<f32>>> {
    send(hub, own)?;
    (0..ranks).map(|_| receive(hub, waiting)).collect()
}

fn send(mut stream: &UnixStream, floats: &[f32]) -> Result<()> {
    let message = [&floats.len().to_le_bytes(), bytemuck::cast_slice(floats)].concat();
    stream.write_all(&message).map_err(remote)
}

fn receive(stream: &UnixStream, waiting: Waiting<'_>) -> Result<Vec<f32>> {
    let mut length = [0; 8];
    fill(stream, &mut length, waiting)?;
    let mut floats = vec![0.0; usize::from_le_bytes(length)];
    fill(stream, bytemuck::cast_slice_mut(&mut floats), waiting)?;
    Ok(floats)
}

fn fill(mut stream: &UnixStream, mut bytes: &mut [u8], waiting: Waiting<'_>) -> Result<()> {
    while !bytes.is_empty() {
        waiting()?;
        match stream.read(bytes) {
            Ok(0) => return Err(remote(ErrorKind::UnexpectedEof.into())),
            Ok(count) => bytes = &mut bytes[count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(remote(error)),
        }
    }
    Ok(())
}
