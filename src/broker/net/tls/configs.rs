//! Making rustls's configurations from the settings and their files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use super::settings::{ClientAuth, TlsFiles, TlsMode, TlsSettings};

/// Each is `None` if TLS is off in its direction.
#[derive(Clone)]
pub struct Configs {
    pub server: Option<Arc<ServerConfig>>,
    pub client: Option<Arc<ClientConfig>>,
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
        Ok(Self {
            server: server.transpose().context("tls.server")?.map(Arc::new),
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
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(identity.chain, identity.key)
        .context(UNUSABLE_PAIR)?;
    // gRPC clients insist on this, and Remoting clients offer no protocol.
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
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
            .context(UNUSABLE_PAIR),
        None => Ok(builder.with_no_client_auth()),
    }
}

const UNUSABLE_PAIR: &str = "the key in keyPath must be that of the first certificate in certPath";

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
                key: PrivateKeyDer::from_pem_slice(read_pem(key)?.as_bytes())
                    .with_context(|| format!("{} has no unencrypted private key in PEM form", key.display()))?,
            })),
            _ => bail!("give both certPath and keyPath, or neither"),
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

/// The file's text, without the byte order mark that would hide its first section.
fn read_pem(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {} as PEM", path.display()))?;
    Ok(text.replace('\u{feff}', ""))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let found = found.with_context(|| format!("{} is damaged", path.display()))?;
    if found.is_empty() {
        bail!("{} has no certificate in PEM form", path.display());
    }
    Ok(found)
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
