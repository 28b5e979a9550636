//! The system bus, which may be absent, come late or restart.

use std::{thread, time::Duration};

use tracing::{info, warn};
use zbus::connection::Builder;

use super::{
    NAME, PATH,
    interface::{Backend, Caller, Node},
};

const RETRY: Duration = Duration::from_secs(2);

pub(super) fn serve(address: String, backend: Backend) {
    thread::spawn(move || {
        let mut last_complaint = String::new();
        loop {
            let complaint = match zbus::block_on(serve_until_closed(&address, &backend)) {
                Ok(()) => "the connection closed".to_owned(),
                Err(error) => error.to_string(),
            };
            if complaint != last_complaint {
                warn!("not on the system bus, still trying; the direct socket works: {complaint}");
                last_complaint = complaint;
            }
            thread::sleep(RETRY);
        }
    });
}

async fn serve_until_closed(address: &str, backend: &Backend) -> zbus::Result<()> {
    let lookups = Builder::address(address)
        .method_timeout(Duration::from_secs(5))
        .build()
        .await?;
    let listener = backend.latest.listen();
    let connection = Builder::address(address)
        .serve_at(
            PATH,
            Node {
                backend: backend.clone(),
                caller: Caller::AskBus(lookups),
            },
        )
        .allow_name_replacements(false)
        .replace_existing_names(false)
        .name(NAME)
        .build()
        .await?;
    info!("serving {NAME} on the system bus");
    listener.signal_changes(&connection).await;
    Ok(())
}
