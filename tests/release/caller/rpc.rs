//! The link to Neutron, and its wire format.

use std::{
    fmt::{Debug, Display},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use neutron_ovn_vpn_agent::{
    model::{Invalid, Listing, RouterId, RpcEvent, ServiceReport, SubnetId, Transit},
    rpc::{
        self, Broker, Error, Failover, Layout, Login, Neutron, Settings, Tls, TlsVersion, TransportUrl,
        TransportUrlError,
        wire::{self, Reply, Request, Server, Unreadable},
    },
};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{any, awaits};

structs! {
    Settings {
        host: String,
        exchange: String,
        brokers: Vec<Broker>,
        vhost: String,
        login: Login,
        tls: Option<Tls>,
        layout: Layout,
        heartbeat: u16,
        failover: Failover,
        retry_interval: Duration,
        retry_interval_max: Duration,
        response_timeout: Duration,
        response_max_timeout: Duration,
        ping: bool,
    }
    Tls {
        ca_file: Option<PathBuf>,
        cert_file: Option<PathBuf>,
        key_file: Option<PathBuf>,
        legacy_version: bool,
        min_version: Option<TlsVersion>,
        max_version: Option<TlsVersion>,
    }
    Layout {
        durable: bool,
        auto_delete: bool,
        ha: bool,
        quorum: bool,
        transient_quorum: bool,
        stream_fanout: bool,
        delivery_limit: i64,
        max_memory_length: i64,
        max_memory_bytes: i64,
        transient_ttl: u32,
        prefetch: u16,
        cancel_on_failover: bool,
        queue_manager: Option<String>,
    }
    TransportUrl { brokers: Vec<Broker>, vhost: String, query: Vec<(String, String)> }
    Broker { host: String, port: u16, user: String, password: SecretString }
    Request {
        method: String,
        args: Value,
        version: Option<Value>,
        namespace: Option<Value>,
        unique_id: Option<String>,
        msg_id: Option<String>,
        reply_queue: Option<String>,
    }
}

enums! {
    Login { AmqPlain, Plain, External, RabbitCrDemo }
    Failover { RoundRobin, Shuffle }
    TlsVersion { V1_2, V1_3 }
    TransportUrlError { TooLong, Scheme, Host(usize), Port(usize), Unescaped, Encoding }
    Unreadable {
        TooLarge, RequestTooLarge, TooDeep, UnknownCompression, Damaged, NotJson, Envelope, Fields(&'static str),
    }
    Error {
        Unavailable(String),
        Timeout { method: &'static str, timeout: Duration },
        Remote { method: &'static str, class: String },
        Malformed { method: &'static str, why: Invalid },
        NoGateway,
        NoSubnet(SubnetId),
    }
}

functions! {
    Settings::check(&Settings) -> Result<(), &'static str>;
    wire::open(Vec<u8>, Option<&[u8]>) -> Result<String, Unreadable>;
    wire::read_listing(&str) -> Result<Listing, Invalid>;
    Request::parse(&str) -> Result<Request, Unreadable>;
    Reply::parse(String) -> Result<Reply, Unreadable>;
    Reply::result(&Reply) -> &str;
    Reply::after(Reply, Option<Reply>) -> Reply;
    Server::new(bool) -> Server;
}

async_functions! {
    Neutron::services(&Neutron) -> Result<Listing, Error>;
    Neutron::transit(&Neutron, RouterId) -> Result<Transit, Error>;
    Neutron::report(&Neutron, &[ServiceReport]) -> Result<(), Error>;
}

const _: fn(Settings, UnboundedSender<RpcEvent>) -> Neutron = |settings, events| {
    let (neutron, task) = rpc::start(settings, events);
    awaits::<()>(task);
    neutron
};

const _: fn(Reply) -> (String, bool, Option<String>) = |reply| (reply.msg_id, reply.ending, reply.failure);

// A caller cannot name the answer's type, but can read its fields.
const _: fn(&mut Server, Request) = |server, request| {
    let (event, answer) = server.handle(request);
    let _: Option<RpcEvent> = event;
    let _: Option<(String, Vec<u8>)> = answer.map(|answer| (answer.queue, answer.body));
};

constants! {
    wire::MAX_BYTES: usize;
    wire::MAX_DEPTH: usize;
}

traits! {
    [Clone + Send + Sync] for Neutron, Settings;
    [Clone + Debug + Default + PartialEq] for Broker, Settings;
    [Clone + Debug + Default + Eq] for Layout, Tls;
    [Clone + Debug + PartialEq + FromStr<Err = TransportUrlError>] for TransportUrl;
    [Copy + Debug + Eq] for Failover, Login, TransportUrlError, Unreadable;
    [Copy + Debug + Ord] for TlsVersion;
    [Debug] for Request, Server;
    [DeserializeOwned] for Request;
    [Display] for Broker;
    [std::error::Error + Clone + Eq + Send + Sync] for Error, TransportUrlError, Unreadable;
}
