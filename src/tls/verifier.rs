//! Judges a server's certificate as OpenSSL does for the Python agent.
//!
//! webpki does the work, but for two kinds that it refuses and private clouds have: X.509 v1
//! certificates, and a self-signed one that is itself in the CA file.

use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{
    asn1_rs::Any,
    prelude::{FromDer, X509Certificate, X509Version},
};

#[derive(Debug)]
pub enum Check {
    Chain { roots: RootCertStore, authorities: Vec<CertificateDer<'static>>, check_name: bool },
    Nothing,
}

#[derive(Debug)]
pub struct Verifier {
    pub check: Check,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Check::Chain { roots, authorities, check_name } = &self.check else {
            return Ok(ServerCertVerified::assertion());
        };
        let certificate = parse(der)?;
        if authorities.contains(der) {
            check_dates(&certificate, now)?;
        } else if certificate.version() == X509Version::V1 {
            check_dates(&certificate, now)?;
            let signed = certificate.tbs_certificate.as_ref();
            let signature = &certificate.signature_value.data;
            authorities
                .iter()
                .filter_map(|authority| parse(authority).ok())
                .filter(|authority| authority.subject().as_raw() == certificate.issuer().as_raw())
                .filter(|authority| authority.is_ca() || authority.version() == X509Version::V1)
                .find(|authority| has_signed(authority, self.algorithms.all, signed, signature))
                .ok_or(CertificateError::UnknownIssuer)?;
        } else {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if *check_name {
            verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        let valid = self.algorithms.mapping.iter().any(|(scheme, algorithms)| {
            *scheme == signed.scheme && has_signed(&certificate, algorithms, message, signed.signature())
        });
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        let key = certificate.public_key().raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding),
    }
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > certificate.validity().not_after.timestamp() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether the key of `signer` made `signature`, by one of the `algorithms` that fit its type.
fn has_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.public_key();
    let Ok((_, key_type)) = Any::from_der(key.raw).and_then(|(_, fields)| Any::from_der(fields.data)) else {
        return false;
    };
    algorithms.iter().any(|algorithm| {
        algorithm.public_key_alg_id().as_ref() == key_type.data
            && algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok()
    })
}
