//! Which certificates of a Postgres server are accepted. The rules are libpq's, which are wider than a browser's:
//! a certificate that is itself in the root file is trusted, and one without alternative names is known by its CN.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, TbsCertificate,
    der::{
        Decode, Encode,
        oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
struct Trust {
    verify: Verify,
    listed: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// With no `root_file`, the system's roots are used. `identity` is a client certificate's file and its key's.
pub fn client_config(
    verify: Verify,
    root_file: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let listed = match (verify, root_file) {
        (Verify::Nothing, _) => Vec::new(),
        (_, Some(file)) => certificates("sslrootcert", file)?,
        (_, None) => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(listed.iter().cloned());
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let trust = Arc::new(Trust { verify, listed, roots, algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(trust);
    let mut config = match identity {
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).ok().context("sslkey must name an unencrypted PEM key")?;
            builder.with_client_auth_cert(certificates("sslcert", certificate)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    // Postgres 17 asks for this with sslnegotiation=direct, and older versions ignore it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// The certificates in the PEM file that a setting names.
pub fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("can't read {}, which {setting} names", file.display()))?;
    ensure!(!found.is_empty(), "{}, which {setting} names, holds no PEM certificate", file.display());
    Ok(found)
}

/// Unlike rustls's parser, this takes the version 1 certificates that `openssl x509 -req` makes.
fn parse(certificate: &CertificateDer) -> Result<TbsCertificate, Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate().clone())
}

fn has_common_name(certificate: &TbsCertificate, host: &str) -> bool {
    let mut names = certificate.subject().iter().filter(|part| part.oid == COMMON_NAME).map(|part| part.value.value());
    names.next().is_some_and(|name| match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    })
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let (fields, parsed) = (parse(presented)?, ParsedCertificate::try_from(presented));
        if !self.listed.iter().any(|listed| listed == presented) {
            let parsed = parsed.as_ref().map_err(Clone::clone)?;
            verify_server_cert_signed_by_trust_anchor(parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        } else if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        } else if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }

        if self.verify == Verify::IssuerAndName {
            if fields.extensions().into_iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
                verify_server_name(&parsed?, host)?;
            } else if !has_common_name(&fields, &host.to_str()) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
