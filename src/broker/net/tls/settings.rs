//! The settings of TLS, which have RocketMQ's names.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    pub mode: TlsMode,
    pub client_auth: ClientAuth,
    /// The files for the connections that the broker accepts (`tls.server.*`).
    pub server: TlsFiles,
    /// Whether the broker's connections to other servers use TLS (`useTLS`), and the files for those (`tls.client.*`).
    pub dials_with_tls: bool,
    pub client: TlsFiles,
}

impl TlsSettings {
    /// These settings for a program that only dials.
    pub fn for_dialling(&self) -> Self {
        Self {
            mode: TlsMode::Disabled,
            ..self.clone()
        }
    }
}

/// The paths of PEM files.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// The broker's certificate, and then any intermediate ones.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The authorities of which one must have signed the other side's certificate.
    pub authorities: Option<PathBuf>,
}

impl TlsFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.certificate, &self.key, &self.authorities].into_iter().flatten()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    /// Each port takes plain connections and TLS.
    #[default]
    Permissive,
    Enforcing,
}

/// Whether clients are asked for a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    #[default]
    None,
    Optional,
    Required,
}
