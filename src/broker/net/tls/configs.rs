//! Making rustls's configurations from the settings and their files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tokio_rustls::rustls::Error::InvalidCertificate;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};

use super::pem::{certificates, private_key};
use super::settings::{ClientAuth, TlsFiles, TlsMode, TlsSettings};

/// Each is `None` if TLS is off in its direction.
#[derive(Clone)]
pub struct Configs {
    pub server: Option<Arc<ServerConfig>>,
    pub console: Option<Arc<ServerConfig>>,
    pub client: Option<Arc<ClientConfig>>,
    pub is_enforced: bool,
}

impl Configs {
    pub fn load(settings: &TlsSettings) -> Result<Self> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it builds without cmake"
        )]
        let provider = Arc::new(ring::default_provider());
        let server = (settings.mode != TlsMode::Disabled).then(|| server_config(settings, &provider));
        let client = settings
            .dials_with_tls
            .then(|| client_config(&settings.client, &provider));
        let server = server.transpose().context("tls.server")?;
        let offering = |protocol: &[u8]| {
            let mut config = server.clone()?;
            config.alpn_protocols = vec![protocol.to_vec()];
            Some(Arc::new(config))
        };
        Ok(Self {
            // gRPC clients insist on this, and Remoting clients offer no protocol.
            server: offering(b"h2"),
            console: offering(b"http/1.1"),
            is_enforced: settings.mode == TlsMode::Enforcing,
            client: client.transpose().context("tls.client")?.map(Arc::new),
        })
    }
}

fn server_config(settings: &TlsSettings, provider: &Arc<CryptoProvider>) -> Result<ServerConfig> {
    let verifier = match (settings.client_auth, &settings.server.authorities) {
        (ClientAuth::None, _) => WebPkiClientVerifier::no_client_auth(),
        (_, None) => bail!("need.client.auth needs the clients' authority in trustCertPath"),
        (client_auth, Some(path)) => {
            let mut builder = WebPkiClientVerifier::builder_with_provider(authorities(path)?, provider.clone());
            if client_auth == ClientAuth::Optional {
                builder = builder.allow_unauthenticated();
            }
            builder.build()?
        }
    };
    let identity = Identity::from_files(&settings.server)?.map_or_else(Identity::self_signed, Ok)?;
    warn_if_out_of_date(&identity.chain[0], provider);
    ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(identity.chain, identity.key)
        .map_err(explain_pair)
}

/// A check of a certificate looks at its dates before it looks for its authority, so it needs none to find them wrong.
fn warn_if_out_of_date(certificate: &CertificateDer<'_>, provider: &CryptoProvider) {
    let Ok(parsed) = ParsedCertificate::try_from(certificate) else {
        return;
    };
    let algorithms = provider.signature_verification_algorithms.all;
    let checked =
        verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], UnixTime::now(), algorithms);
    match checked {
        Err(InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. })) => {
            log::warn!("the certificate in tls.server.certPath has expired, so clients that check it will refuse it");
        }
        Err(InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            log::warn!("the certificate in tls.server.certPath is not valid yet");
        }
        _ => {}
    }
}

fn client_config(files: &TlsFiles, provider: &Arc<CryptoProvider>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = match &files.authorities {
        Some(path) => builder.with_root_certificates(authorities(path)?),
        None => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer(provider.clone()))),
    };
    match Identity::from_files(files)? {
        Some(identity) => builder
            .with_client_auth_cert(identity.chain, identity.key)
            .map_err(explain_pair),
        None => Ok(builder.with_no_client_auth()),
    }
}

fn explain_pair(error: rustls::Error) -> anyhow::Error {
    anyhow!(match error {
        rustls::Error::InconsistentKeys(_) => "the key in keyPath must be that of the first certificate in certPath",
        InvalidCertificate(_) => {
            "the first certificate in certPath is not of X.509 version 3. Make it again, with a subjectAltName"
        }
        _ => "the key in keyPath must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
    })
}

/// A certificate, with its chain and its key.
struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    fn from_files(files: &TlsFiles) -> Result<Option<Self>> {
        match (&files.certificate, &files.key) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => Ok(Some(Self {
                chain: certificates(certificate)?,
                key: private_key(key)?,
            })),
            _ => bail!("give both certPath and keyPath, which may name the same file"),
        }
    }

    fn self_signed() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        Ok(Self {
            chain: vec![made.cert.into()],
            key: made.signing_key.into(),
        })
    }
}

fn authorities(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store
            .add(certificate)
            .with_context(|| format!("{} has a bad certificate", path.display()))?;
    }
    Ok(Arc::new(store))
}

/// Takes any server's certificate, as RocketMQ does without an authority. That stops listeners, but not impostors.
#[derive(Debug)]
struct AnyServer(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
