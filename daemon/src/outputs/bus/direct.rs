//! The direct socket: D-Bus from peer to peer, open to every user.

use std::{
    fs, io,
    net::Shutdown,
    os::{
        fd::AsFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::Path,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use gpunode_core::peers::{Allowance, Room, room_for};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zbus::{Guid, connection::Builder};

use super::{
    PATH,
    interface::{Backend, Caller, Node, may_change},
    limited_socket,
};
use crate::os::files;

/// A peer whose socket stays full for this long is dropped.
const READ_PATIENCE: Duration = Duration::from_secs(3);

struct Peer {
    uid: u32,
    /// Gone once the peer's thread has ended.
    stream: Weak<UnixStream>,
    last_had_room: Instant,
}

pub(super) fn serve(path: &Path, backend: Backend) -> anyhow::Result<()> {
    let listen = || -> io::Result<UnixListener> {
        files::remove(path)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    };
    let listener = listen().with_context(|| format!("cannot listen on {}", path.display()))?;
    thread::spawn(move || {
        let mut peers: Vec<Peer> = Vec::new();
        loop {
            let wait = (!peers.is_empty()).then_some(Timespec {
                tv_sec: 1,
                tv_nsec: 0,
            });
            let caller_waits = is_ready(&listener, PollFlags::IN, wait);
            peers.retain_mut(Peer::keeps_up);
            if caller_waits && admit(&listener, &mut peers, &backend).is_err() {
                // Out of descriptors or threads, for now.
                thread::sleep(Duration::from_millis(50));
            }
        }
    });
    Ok(())
}

fn admit(listener: &UnixListener, peers: &mut Vec<Peer>, backend: &Backend) -> io::Result<()> {
    let (stream, _) = listener.accept()?;
    let credentials =
        nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials)?;
    let uid = credentials.uid();
    if !may_change(uid) && !make_room(uid, peers) {
        return Ok(());
    }
    let handle = Arc::new(stream.try_clone()?);
    peers.push(Peer {
        uid,
        stream: Arc::downgrade(&handle),
        last_had_room: Instant::now(),
    });
    let listener = backend.latest.listen();
    let node = Node {
        backend: backend.clone(),
        caller: Caller::Peer {
            uid,
            pid: credentials.pid().cast_unsigned(),
        },
    };
    thread::Builder::new().spawn(move || {
        // A peer that fails the handshake is no concern of ours.
        let _: zbus::Result<()> = zbus::block_on(async {
            let socket = limited_socket::new(stream, Allowance::new(may_change(uid)))?;
            let connection = Builder::socket(socket)
                .user_id(uid)
                .server(Guid::generate())
                .p2p()
                .serve_at(PATH, node)
                .build()
                .await?;
            listener.signal_changes(&connection).await;
            Ok(())
        });
        handle.shutdown(Shutdown::Both)
    })?;
    Ok(())
}

/// Whether the ordinary user `uid` can connect, if need be in another's place.
fn make_room(uid: u32, peers: &mut Vec<Peer>) -> bool {
    let (places, users): (Vec<usize>, Vec<u32>) = (peers.iter().map(|peer| peer.uid).enumerate())
        .filter(|&(_, user)| !may_change(user))
        .unzip();
    let room = room_for(uid, &users);
    if let Room::InPlaceOf(index) = room
        && let Some(stream) = peers.remove(places[index]).stream.upgrade()
    {
        let _ = stream.shutdown(Shutdown::Both);
    }
    room != Room::None
}

impl Peer {
    fn keeps_up(&mut self) -> bool {
        let Some(stream) = self.stream.upgrade() else {
            return false;
        };
        if is_ready(&*stream, PollFlags::OUT, Some(Timespec::default())) {
            self.last_had_room = Instant::now();
        } else if self.last_had_room.elapsed() > READ_PATIENCE {
            let _ = stream.shutdown(Shutdown::Both);
        }
        true
    }
}

fn is_ready(socket: &impl AsFd, flags: PollFlags, wait: Option<Timespec>) -> bool {
    poll(&mut [PollFd::new(socket, flags)], wait.as_ref()).is_ok_and(|ready| ready > 0)
}
