//! Opens the socket to one remote.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream, lookup_host},
    sync::Mutex,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::ClientConfig};

use super::{
    error::Error,
    settings::{Remote, TlsFiles},
};
use crate::{keepalive, tls};

/// The kernel answers for even the busiest server. Waiting longer would only sit out the growing
/// pauses between SYN packets.
const TCP_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Reads the TLS files for each connect, on another thread: a hung file system must not stop the heartbeat.
pub struct TlsLoader(Arc<Mutex<TlsFiles>>);

impl TlsLoader {
    pub fn new(files: TlsFiles) -> Self {
        Self(Arc::new(Mutex::new(files)))
    }

    async fn load(&self) -> Result<Arc<ClientConfig>, Error> {
        // A read outlives an attempt that times out. The lock keeps such reads from piling up threads.
        let files = self.0.clone().lock_owned().await;
        let reading = tokio::task::spawn_blocking(move || tls_config(&files));
        reading.await.map_err(|error| Error::Transport(error.to_string()))?
    }
}

pub async fn open(remote: &Remote, tls: &TlsLoader) -> Result<Box<dyn Stream>, Error> {
    Ok(match remote {
        Remote::Unix(path) => Box::new(UnixStream::connect(path).await?),
        Remote::Tcp { host, port } => Box::new(tcp(host, *port).await?),
        Remote::Ssl { host, port } => {
            let connector = TlsConnector::from(tls.load().await?);
            let socket = tcp(host, *port).await?;
            // Neither sent nor checked, but rustls wants a name.
            let name = socket.peer_addr()?.ip().into();
            let stream = connector.connect(name, socket).await;
            Box::new(stream.map_err(|error| Error::Transport(format!("TLS handshake failed: {error}")))?)
        }
    })
}

async fn tcp(host: &str, port: u16) -> Result<TcpStream, Error> {
    let mut failure = Error::Transport(format!("{host} has no address"));
    for address in lookup_host((host, port)).await? {
        failure = match timeout(TCP_CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => {
                socket.set_nodelay(true)?;
                keepalive::enable(&socket)?;
                return Ok(socket);
            }
            Ok(Err(error)) => error.into(),
            Err(_) => Error::Timeout { what: "a TCP connect", after: TCP_CONNECT_TIMEOUT },
        };
    }
    Err(failure)
}

/// OVS checks the chain and not the name: ovs-pki puts no address in its certificates.
fn tls_config(files: &TlsFiles) -> Result<Arc<ClientConfig>, Error> {
    let TlsFiles { private_key: key @ Some(_), certificate: Some(certificate), ca_certificate: Some(path) } =
        files.clone()
    else {
        return Err(Error::Transport("ssl: needs a private key, a certificate and a CA certificate".into()));
    };
    let trust = tls::Trust::CaFile { path, check_name: false };
    tls::client_config(&trust, Some(&tls::Identity { certificate, key }), tls::Versions::default())
        .map_err(|error| Error::Transport(error.to_string()))
}
