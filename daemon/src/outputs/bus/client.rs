//! The calling side, for `gpunodectl`.

use std::{os::unix::net::UnixStream, sync::mpsc, thread, time::Duration};

use gpunode_core::{
    config::Paths,
    history::Entry,
    node::{RunStatus, ScheduleListing},
    report::Report,
    rules::Inventory,
    run::RunRequest,
};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use zbus::{
    Connection,
    connection::Builder,
    fdo,
    wire::{DynamicType, Type},
};

use super::{NAME, PATH, options, system_bus_address};
use crate::platform::Platform;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const CALL_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("gpunoded is not running ({0})")]
    NoDaemon(String),
    #[error("only root can change the node; try sudo")]
    Denied,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
    #[error("gpunoded does not answer ({0})")]
    NoAnswer(String),
}

impl From<zbus::Error> for ClientError {
    fn from(error: zbus::Error) -> Self {
        match fdo::Error::from(error) {
            fdo::Error::AccessDenied(_) => Self::Denied,
            fdo::Error::InvalidArgs(cause) => Self::Invalid(cause),
            fdo::Error::Failed(cause) => Self::Refused(cause),
            other => Self::NoAnswer(other.to_string()),
        }
    }
}

/// What a method call can carry.
pub trait Arguments: Serialize + DynamicType {}

impl<T: Serialize + DynamicType> Arguments for T {}

pub struct Client(Connection);

impl Client {
    /// Connects to the direct socket, or else through the system bus.
    pub fn connect(platform: &dyn Platform, paths: &Paths) -> Result<Self, ClientError> {
        let socket = paths.socket();
        // Whoever moved the runtime folder means a daemon of their own, not the node's.
        let bus = (paths.runtime_dir == Paths::default().runtime_dir)
            .then(|| system_bus_address(platform));
        let (sender, connected) = mpsc::channel();
        // In a thread, because a stopped daemon accepts a connection and never shakes hands.
        thread::spawn(move || {
            sender.send(zbus::block_on(async {
                match UnixStream::connect(&socket) {
                    Ok(stream) => Ok(Builder::unix_stream(stream)
                        .p2p()
                        .method_timeout(CALL_PATIENCE)
                        .build()
                        .await?),
                    Err(error) => through_bus(bus).await.ok_or_else(|| {
                        ClientError::NoDaemon(format!("{}: {error}", socket.display()))
                    }),
                }
            }))
        });
        connected
            .recv_timeout(CONNECT_PATIENCE)
            .map_err(|_| ClientError::NoAnswer("no handshake within 5 s".into()))?
            .map(Self)
    }

    pub fn status(&self) -> Result<Report, ClientError> {
        self.read("Status", &())
    }

    pub fn schedule(&self) -> Result<ScheduleListing, ClientError> {
        self.read("Jobs", &())
    }

    /// The run with this number, or for 0 the latest `diag`.
    pub fn run(&self, id: u64) -> Result<RunStatus, ClientError> {
        self.read("Job", &id)
    }

    pub fn inventory(&self) -> Result<Inventory, ClientError> {
        self.read("Inventory", &())
    }

    /// The next page of history after the entry with id `after`; empty at its end.
    pub fn events(&self, since: Timestamp, after: i64) -> Result<Vec<Entry>, ClientError> {
        self.read("Events", &(since.as_microsecond(), after))
    }

    pub fn start_run(&self, request: &RunRequest) -> Result<u64, ClientError> {
        self.call("StartJob", &options::encode(request))
    }

    /// Calls a method that changes something, and returns the daemon's sentence about it.
    pub fn change(&self, method: &str, arguments: &impl Arguments) -> Result<String, ClientError> {
        self.call(method, arguments)
    }

    fn read<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: &impl Arguments,
    ) -> Result<T, ClientError> {
        let json: String = self.call(method, arguments)?;
        serde_json::from_str(&json)
            .map_err(|error| ClientError::NoAnswer(format!("unreadable answer: {error}")))
    }

    fn call<T: DeserializeOwned + Type>(
        &self,
        method: &str,
        arguments: &impl Arguments,
    ) -> Result<T, ClientError> {
        let reply =
            zbus::block_on(
                self.0
                    .call_method(Some(NAME), PATH, Some(NAME), method, arguments),
            )?;
        Ok(reply.body().deserialize()?)
    }
}

async fn through_bus(address: Option<String>) -> Option<Connection> {
    let connection = Builder::address(address?.as_str())
        .method_timeout(CALL_PATIENCE)
        .build()
        .await
        .ok()?;
    let owned = fdo::DBusProxy::new(&connection)
        .await
        .ok()?
        .name_has_owner(NAME.try_into().ok()?)
        .await
        .ok()?;
    owned.then_some(connection)
}
