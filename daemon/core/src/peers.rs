//! What the peers of the direct socket may take of the daemon.

use std::collections::BTreeMap;

/// Ordinary users are held to these, so that descriptors are always left for root and the workers.
const CONNECTIONS_PER_USER: usize = 128;
const CONNECTIONS_OF_ALL_USERS: usize = 256;

/// Every call that reads fits in this.
const SHORT_MESSAGE: usize = 512;
/// For the handshake, and for the `diag` with long paths that an ordinary user is then denied.
const LONG_MESSAGES_OF_A_USER: usize = 16 << 10;
/// Above any command line, so that root hears what is wrong with a call.
const MESSAGE_OF_ROOT: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Free,
    /// Once the connection at this index is closed.
    InPlaceOf(usize),
    None,
}

/// Whether the ordinary user `uid` may connect. `connected` has the user of each such connection,
/// oldest first. When all are taken, whoever holds the most gives one up.
pub fn room_for(uid: u32, connected: &[u32]) -> Room {
    let mut held: BTreeMap<u32, usize> = BTreeMap::new();
    for &user in connected {
        *held.entry(user).or_default() += 1;
    }
    let own = held.get(&uid).copied().unwrap_or(0);
    if own >= CONNECTIONS_PER_USER {
        return Room::None;
    }
    if connected.len() < CONNECTIONS_OF_ALL_USERS {
        return Room::Free;
    }
    let most = held.values().copied().max().filter(|&most| most > own);
    let oldest = connected.iter().position(|user| Some(held[user]) == most);
    oldest.map_or(Room::None, Room::InPlaceOf)
}

/// How much one connection may still send.
///
/// Dozens of calls can wait on each of hundreds of connections, so a limit on one message would not
/// do: an ordinary user's long messages count together.
#[derive(Debug)]
pub struct Allowance {
    left: usize,
    is_root: bool,
}

impl Allowance {
    pub fn new(is_root: bool) -> Self {
        Self {
            left: LONG_MESSAGES_OF_A_USER,
            is_root,
        }
    }

    /// Whether the handshake may go on for `bytes` more.
    pub fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(0);
        left.is_some()
    }

    /// Whether a message of `bytes` may follow.
    pub fn take_message(&mut self, bytes: usize) -> bool {
        match self.is_root {
            true => bytes <= MESSAGE_OF_ROOT,
            false => bytes <= SHORT_MESSAGE || self.take(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_holds_the_most_connections_makes_room() {
        let full = [vec![1], vec![2; 127], vec![3; 128]].concat();
        assert_eq!(room_for(4, &full), Room::InPlaceOf(128));
        assert_eq!(room_for(3, &full), Room::None);
        let one_each = Vec::from_iter(0..256);
        assert_eq!(room_for(999, &one_each), Room::InPlaceOf(0));
        assert_eq!(room_for(7, &one_each), Room::None);
    }

    #[test]
    fn no_one_is_dropped_while_there_is_room() {
        assert_eq!(room_for(2, &[1; 128]), Room::Free);
        assert_eq!(room_for(1, &[1; 128]), Room::None);
    }

    #[test]
    fn a_users_long_messages_count_together_and_short_ones_never() {
        let mut user = Allowance::new(false);
        assert!((0..1000).all(|_| user.take_message(200)));
        assert!(user.take_message(13_000));
        assert!(!user.take_message(13_000));
        let mut root = Allowance::new(true);
        assert!((0..1000).all(|_| root.take_message(200_000)));
        assert!(!root.take_message(2 << 20));
    }
}
