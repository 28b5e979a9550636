//! A peer's socket that ends the connection at the header of a message that is too long.
//!
//! zbus's own sets aside whatever a header announces, up to 128 MiB, and takes an endless
//! handshake. This one also takes no descriptors, since no method has a use for them.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};

use gpunode_core::peers::Allowance;
use zbus::{
    Message,
    connection::socket::{BoxedSplit, ReadHalf, Split, WriteHalf},
    export::async_trait::async_trait,
    message::PrimaryHeader,
};
use zruntime::{AsyncIo, Shared, SharedRuntime};

/// The start of a message, which gives its length.
const FIXED_HEADER: usize = 16;

pub(super) fn new(stream: UnixStream, allowance: Allowance) -> io::Result<BoxedSplit> {
    let socket = Plain(Arc::new(AsyncIo::new(&SharedRuntime::current()?, stream)?));
    let limited = Limited {
        socket: socket.clone(),
        allowance,
    };
    Ok(Split::new(Box::new(limited), Box::new(socket)))
}

#[derive(Debug, Clone)]
struct Plain(Arc<AsyncIo<UnixStream, Shared>>);

#[derive(Debug)]
struct Limited {
    socket: Plain,
    allowance: Allowance,
}

#[async_trait]
impl ReadHalf for Limited {
    /// zbus calls this for the handshake alone.
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let received = self.socket.recvmsg(buffer).await?;
        match self.allowance.take(received.0) {
            true => Ok(received),
            false => Err(io::ErrorKind::QuotaExceeded.into()),
        }
    }

    async fn receive_message(
        &mut self,
        sequence: u64,
        received: &mut Vec<u8>,
        descriptors: &mut Vec<OwnedFd>,
    ) -> zbus::Result<Message> {
        let mut header = [0; FIXED_HEADER];
        while let Some(missing @ 1..) = FIXED_HEADER.checked_sub(received.len()) {
            match self.socket.recvmsg(&mut header[..missing]).await?.0 {
                0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                length => received.extend(&header[..length]),
            }
        }
        let (_, length) = PrimaryHeader::parse_with_len(received)?;
        if !self.allowance.take_message(length) {
            return Err(zbus::Error::ExcessData);
        }
        (self.socket.receive_message(sequence, received, descriptors)).await
    }
}

#[async_trait]
impl ReadHalf for Plain {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let length = self.0.read_with(|mut stream| stream.read(buffer)).await?;
        Ok((length, Vec::new()))
    }
}

#[async_trait]
impl WriteHalf for Plain {
    async fn sendmsg(&mut self, buffer: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.0.write_with(|mut stream| stream.write(buffer)).await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.get_ref().shutdown(Shutdown::Both)
    }
}
