//! `org.gpunode.Node1`, on the system bus and on a direct socket for machines that have none.

mod board;
mod client;
mod direct;
mod interface;
mod options;
mod system;

use std::sync::{Arc, mpsc::Sender};

pub(crate) use board::Board;
pub use client::{Arguments, Client, ClientError};

use crate::{Context, daemon::Message, platform::Platform};

const NAME: &str = "org.gpunode.Node1";
const PATH: &str = "/org/gpunode/Node1";

/// Starts serving in the background. Only the direct socket has to work.
pub(crate) fn serve(
    context: &Context,
    board: &Arc<Board>,
    to_loop: &Sender<Message>,
) -> anyhow::Result<()> {
    let backend = interface::Backend {
        board: Arc::clone(board),
        to_loop: to_loop.clone(),
    };
    direct::serve(&context.config.paths.socket(), backend.clone())?;
    system::serve(system_bus_address(&*context.platform), backend);
    Ok(())
}

fn system_bus_address(platform: &dyn Platform) -> String {
    std::env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_else(|_| {
        format!(
            "unix:path={}",
            platform.path("/run/dbus/system_bus_socket").display()
        )
    })
}
