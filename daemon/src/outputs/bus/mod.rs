//! `org.gpunode.Node1`, on the system bus and on a direct socket for machines that have none.

mod client;
mod direct;
mod interface;
mod latest_report;
mod limited_socket;
mod options;
mod proxy;
mod system;

use std::sync::{Arc, mpsc::Sender};

pub use client::{Client, ClientError};
pub(crate) use latest_report::LatestReport;

use crate::{Context, inbox::Message, platform::Platform};

const NAME: &str = "org.gpunode.Node1";
const PATH: &str = "/org/gpunode/Node1";

/// Starts serving in the background. Only the direct socket has to work.
pub(crate) fn serve(
    context: &Context,
    latest: &Arc<LatestReport>,
    to_loop: &Sender<Message>,
) -> anyhow::Result<()> {
    let backend = interface::Backend {
        latest: Arc::clone(latest),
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
