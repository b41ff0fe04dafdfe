//! Opens one AMQP connection to one broker, and describes what goes wrong on it.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpStream},
    os::fd::AsFd,
    time::Duration,
};

use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties, ErrorKind,
    tcp::RustlsConnector,
    uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo, SASLMechanism},
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::{
    settings::{Login, Settings, Tls, TlsVersion},
    transport_url::Broker,
};
use crate::{keepalive, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The time allowed for the login and for each declaration. Making a quorum queue takes an election.
const STEP_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a connection failed or ended. It holds no password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    /// The broker's AMQP reply code, if it gave one.
    pub code: Option<u16>,
    pub text: String,
}

impl Fault {
    pub const NOT_FOUND: Option<u16> = Some(404);

    pub fn new(text: impl ToString) -> Self {
        Self { code: None, text: text.to_string() }
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            ErrorKind::ProtocolError(refusal) => Self {
                code: Some(refusal.get_id()),
                text: refusal.get_message().as_str().replace(char::is_control, " "),
            },
            ErrorKind::IOError(error) => Self::new(error),
            ErrorKind::MissingHeartbeatError => Self::new("its heartbeats stopped"),
            // A parser's error can quote the frame.
            ErrorKind::ParsingError(_) => Self::new("it does not speak AMQP 0-9-1"),
            _ => Self::new(error),
        }
    }
}

/// Gives one exchange with the broker a deadline.
pub async fn step<T>(exchange: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
    let late = |_| Fault::new(format!("no answer within {STEP_TIMEOUT:?}"));
    Ok(timeout(STEP_TIMEOUT, exchange).await.map_err(late)??)
}

pub struct Transport {
    pub connection: Connection,
    _socket: Socket,
}

/// Cuts the connection when dropped. lapin would wait, with a thread, for an answer to its
/// Close, which a blocked or frozen broker never gives.
struct Socket(TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

pub async fn connect(
    settings: &Settings,
    broker: &Broker,
    skips_name_check: bool,
) -> Result<Transport, Fault> {
    let connector = match settings.tls.clone() {
        Some(tls) => Some(
            tokio::task::spawn_blocking(move || connector(&tls, !skips_name_check))
                .await
                .map_err(Fault::new)??,
        ),
        None => None,
    };
    let runtime = lapin::runtime::default_runtime()?;
    let mut stream = Err(Fault::new("its name has no address"));
    for address in resolve(broker).await? {
        stream = with_connect_timeout(AsyncTcpStream::connect(&runtime, address)).await;
        if stream.is_ok() {
            break;
        }
    }
    let mut stream = stream?;
    let AsyncTcpStream::Plain(tcp) = &stream else { unreachable!("TLS starts below") };
    tcp.get_ref().set_nodelay(true).map_err(Fault::new)?;
    keepalive::enable(tcp.get_ref()).map_err(Fault::new)?;
    let socket = Socket(tcp.get_ref().as_fd().try_clone_to_owned().map_err(Fault::new)?.into());
    if let Some(connector) = connector {
        let handshake = with_connect_timeout(stream.into_rustls(&connector, &broker.host));
        stream = handshake.await.map_err(explain_handshake)?;
    }

    // lapin's own way to connect would add the system's authorities to ours.
    let stream = Mutex::new(Some(stream));
    let hand_over = async move |_, _| {
        let stream = stream.lock().take();
        stream.ok_or_else(|| io::Error::from(io::ErrorKind::ConnectionAborted).into())
    };
    let name = format!("{}:{}:{}", env!("CARGO_PKG_NAME"), std::process::id(), settings.host);
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let login = step(Connection::connector(uri(settings, broker), runtime, hand_over, properties));
    let connection = login.await.map_err(|fault| match (fault.code, &settings.tls) {
        (None, None) => Fault::new(format!("{fault}, before the login (if the port is for TLS, set ssl)")),
        _ => fault,
    })?;
    Ok(Transport { connection, _socket: socket })
}

fn explain_handshake(fault: Fault) -> Fault {
    let remedy = "; put one of its names in transport_url, or set ssl_enforce_hostname_verification = false";
    let is_misnamed = fault.text.contains("not valid for name") || fault.text.contains("NotValidForName");
    Fault::new(format!("TLS handshake: {fault}{}", if is_misnamed { remedy } else { "" }))
}

async fn with_connect_timeout<T>(action: impl Future<Output = io::Result<T>>) -> Result<T, Fault> {
    let late = |_| Fault::new(format!("no answer within {CONNECT_TIMEOUT:?}"));
    timeout(CONNECT_TIMEOUT, action).await.map_err(late)?.map_err(Fault::new)
}

async fn resolve(broker: &Broker) -> Result<Vec<SocketAddr>, Fault> {
    // The resolver needs 5 s to give up on a dead name server and ask the next.
    let lookup = async { Ok(tokio::net::lookup_host((broker.host.as_str(), broker.port)).await?) };
    Ok(step(lookup).await?.collect())
}

fn uri(settings: &Settings, broker: &Broker) -> AMQPUri {
    let userinfo =
        AMQPUserInfo { username: broker.user.clone(), password: broker.password.expose_secret().to_owned() };
    let mechanism = match settings.login {
        Login::AmqPlain => SASLMechanism::AMQPlain,
        Login::Plain => SASLMechanism::Plain,
        Login::External => SASLMechanism::External,
        Login::RabbitCrDemo => SASLMechanism::RabbitCrDemo,
    };
    AMQPUri {
        authority: AMQPAuthority { userinfo, host: broker.host.clone(), port: broker.port },
        vhost: settings.vhost.clone(),
        query: AMQPQueryString {
            heartbeat: Some(settings.heartbeat),
            auth_mechanism: Some(mechanism),
            ..AMQPQueryString::default()
        },
        ..AMQPUri::default()
    }
}

fn connector(settings: &Tls, check_name: bool) -> Result<RustlsConnector, Fault> {
    let trust = match settings.ca_file.clone() {
        Some(path) => tls::Trust::CaFile { path, check_name },
        None if settings.legacy_version => tls::Trust::Nothing,
        None => tls::Trust::System,
    };
    let identity = settings
        .cert_file
        .clone()
        .map(|certificate| tls::Identity { certificate, key: settings.key_file.clone() });
    let version = |version| match version {
        TlsVersion::V1_2 => tls::Version::Tls12,
        TlsVersion::V1_3 => tls::Version::Tls13,
    };
    let versions = tls::Versions {
        minimum: settings.min_version.map(version),
        maximum: settings.max_version.map(version),
    };
    Ok(tls::client_config(&trust, identity.as_ref(), versions).map_err(Fault::new)?.into())
}
