//! The two OVSDB clients.

use std::{
    fmt::{Debug, Display},
    io,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use neutron_ovn_vpn_agent::{
    heartbeat,
    model::{MacAddress, PortId, RouterId, SouthboundEvent, SwitchEvent},
    ovsdb::{
        Error, InvalidRemote, PlugRequest, Remote, SouthboundSettings, Switch, SwitchPort, SwitchSettings,
        TlsFiles,
        codec::{self, Decoder, Message},
    },
};
use serde_json::Value;
use tokio::sync::{Notify, mpsc::UnboundedSender, watch};
use uuid::Uuid;

use super::{any, awaits};

structs! {
    SouthboundSettings {
        remotes: Vec<Remote>,
        tls: TlsFiles,
        timeout: Duration,
        probe_interval: Option<Duration>,
        retry_cap: Duration,
    }
    SwitchSettings {
        remotes: Vec<Remote>,
        tls: TlsFiles,
        timeout: Duration,
        probe_interval: Option<Duration>,
        retry_cap: Duration,
        integration_bridge: String,
    }
    TlsFiles { private_key: Option<PathBuf>, certificate: Option<PathBuf>, ca_certificate: Option<PathBuf> }
    SwitchPort {
        name: String,
        id: PortId,
        router: Option<RouterId>,
        internal: bool,
        on_bridge: bool,
        attached: bool,
        bound: bool,
        failed: Option<String>,
    }
    PlugRequest { name: String, id: PortId, mac: MacAddress, router: RouterId, internal: bool, mtu: u32, replace: bool }
}

enums! {
    Remote { Unix(PathBuf), Tcp { host: String, port: u16 }, Ssl { host: String, port: u16 } }
    Message {
        Request { id: Value, method: String, params: Value },
        Notification { method: String, params: Value },
        Reply { id: Value, outcome: Result<Value, String> },
    }
    Error {
        Transport(String),
        Closed,
        Timeout { what: &'static str, after: Duration },
        Protocol(String),
        Refused(String),
        Missing(String),
        CutOff,
        Stale,
        Disconnected,
        NoBridge(String),
        NameTaken(String),
        Contended(String),
        PortTimeout { name: String, after: Duration },
    }
}

functions! {
    Remote::parse_list(&str) -> Result<Vec<Remote>, InvalidRemote>;
    Remote::is_ssl(&Remote) -> bool;
    Decoder::decode(&mut Decoder, &mut BytesMut) -> Result<Option<Message>, Error>;
    Switch::chassis(&Switch) -> watch::Receiver<Option<String>>;
    Switch::ports(&Switch) -> Result<Vec<SwitchPort>, Error>;
    Switch::ports_of(&Switch, RouterId) -> Result<Vec<SwitchPort>, Error>;
    Switch::port(&Switch, &str) -> Result<Option<SwitchPort>, Error>;
    Switch::carries_segment(&Switch, Uuid) -> bool;
}

async_functions! {
    Switch::plug(&Switch, PlugRequest) -> Result<(), Error>;
    Switch::unplug(&Switch, &str) -> Result<(), Error>;
    heartbeat::run(
        SouthboundSettings, watch::Receiver<Option<String>>, Arc<Notify>, UnboundedSender<SouthboundEvent>
    ) -> ();
}

const _: fn(SwitchSettings, UnboundedSender<SwitchEvent>) -> Switch = |settings, events| {
    let (switch, task) = Switch::start(settings, events);
    awaits::<()>(task);
    switch
};

constants! {
    codec::MAX_MESSAGE_BYTES: usize;
    codec::MAX_DEPTH: usize;
}

traits! {
    [Clone + Send + Sync] for Switch;
    [Clone + Debug + Eq] for PlugRequest, Remote, SouthboundSettings, SwitchPort, SwitchSettings, TlsFiles;
    [Clone + Debug + PartialEq] for Message;
    [Debug + Default] for Decoder, TlsFiles;
    [Display + FromStr<Err = InvalidRemote>] for Remote;
    [std::error::Error + Clone + Eq + Send + Sync] for Error, InvalidRemote;
    [From<io::Error>] for Error;
}
