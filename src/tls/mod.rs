//! TLS client settings from PEM files, for RabbitMQ, OVSDB and HTTPS alike.
//!
//! The files are read on every call, so a caller that asks before each connect picks up renewed
//! certificates. The call blocks, so it belongs on a thread that may wait for a disk.

mod verifier;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use tokio_rustls::rustls;

use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};
use verifier::{Check, Verifier};

/// What a server's certificate is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The authorities in this file and no others.
    CaFile { path: PathBuf, check_name: bool },
    /// The system's authorities, or those of `SSL_CERT_FILE`. The name is not checked.
    System,
    /// Any certificate is accepted.
    Nothing,
}

/// Our own certificate, followed in its file by any intermediate ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    /// The key's file is `None` if the key is in the certificate's file.
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    Tls12,
    Tls13,
}

/// The protocol versions on offer. The default is all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub minimum: Option<Version>,
    pub maximum: Option<Version>,
}

/// An error names the file at fault, and never quotes from it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} as the TLS {role}: {why}", path.display())]
    File { role: &'static str, path: PathBuf, why: String },
    #[error("the system's certificate store is empty or unreadable")]
    NoSystemStore,
    #[error("the minimum TLS version is above the maximum")]
    NoVersion,
}

pub fn client_config(
    trust: &Trust,
    identity: Option<&Identity>,
    versions: Versions,
) -> Result<Arc<ClientConfig>, Error> {
    let mut config = build(check_for(trust)?, identity, versions)?;
    config.enable_sni = matches!(trust, Trust::CaFile { check_name: true, .. });
    Ok(Arc::new(config))
}

/// HTTPS checks the name also against the system's authorities. A host may have none, and use only plain HTTP.
pub(crate) fn https_config(
    ca_file: Option<PathBuf>,
    identity: Option<&Identity>,
    is_insecure: bool,
) -> Result<ClientConfig, Error> {
    let check = match ca_file {
        _ if is_insecure => Check::Nothing,
        Some(path) => check_for(&Trust::CaFile { path, check_name: true })?,
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Check::Chain { roots, authorities: Vec::new(), check_name: true }
        }
    };
    build(check, identity, Versions::default())
}

fn build(check: Check, identity: Option<&Identity>, versions: Versions) -> Result<ClientConfig, Error> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but cross-compiles easily")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let allowed = versions.minimum.unwrap_or(Version::Tls12)..=versions.maximum.unwrap_or(Version::Tls13);
    let offered: Vec<_> =
        [(Version::Tls13, &rustls::version::TLS13), (Version::Tls12, &rustls::version::TLS12)]
            .into_iter()
            .filter_map(|(version, protocol)| allowed.contains(&version).then_some(protocol))
            .collect();
    let verifier = Verifier { check, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&offered)
        .map_err(|_| Error::NoVersion)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(load(identity, &provider)?)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

fn check_for(trust: &Trust) -> Result<Check, Error> {
    const ROLE: &str = "CA certificate";
    let (authorities, check_name) = match trust {
        Trust::CaFile { path, check_name } => (certificates(ROLE, path)?, *check_name),
        Trust::System => (rustls_native_certs::load_native_certs().certs, false),
        Trust::Nothing => return Ok(Check::Nothing),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    match trust {
        _ if !roots.is_empty() => Ok(Check::Chain { roots, authorities, check_name }),
        Trust::CaFile { path, .. } => Err(unusable(ROLE, path, "its certificates are malformed")),
        _ => Err(Error::NoSystemStore),
    }
}

/// rustls has a loader too, but it refuses X.509 v1 certificates.
fn load(identity: &Identity, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
    const ROLE: &str = "private key";
    let chain = certificates("certificate", &identity.certificate)?;
    let path = identity.key.as_ref().unwrap_or(&identity.certificate);
    let key = PrivateKeyDer::from_pem_file(path)
        .map_err(|error| unusable(ROLE, path, describe(error, "it holds no unencrypted PEM key")))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        unusable(ROLE, path, "it is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
    })?;
    let certified = verifier::parse(&chain[0])
        .map_err(|_| unusable("certificate", &identity.certificate, "it is malformed"))?;
    if key.public_key().is_some_and(|public| public.as_ref() != certified.public_key().raw) {
        let why = format!("it does not belong to the certificate in {}", identity.certificate.display());
        return Err(unusable(ROLE, path, why));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Reads the certificates in a PEM file, and fails if there is none.
fn certificates(role: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| unusable(role, path, describe(error, "it holds no PEM certificate")))
}

/// The parser's own messages may quote the file.
fn describe(error: pem::Error, if_empty: &str) -> String {
    match error {
        pem::Error::Io(error) => error.to_string(),
        pem::Error::NoItemsFound => if_empty.to_owned(),
        _ => "its PEM text is cut short, malformed or encrypted".to_owned(),
    }
}

fn unusable(role: &'static str, path: &Path, why: impl Into<String>) -> Error {
    Error::File { role, path: path.to_owned(), why: why.into() }
}
