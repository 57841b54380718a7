//! Reading certificates and keys from PEM files. No error quotes a file or the parser, which would show a private key.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The file's lines, without a byte order mark or the indentation of a YAML file that they were copied from.
fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    Ok(Vec::from_iter(text.split(['\n', '\r']).map(str::trim)).join("\n"))
}

/// Why `text` has no `what`.
fn diagnose(path: &Path, text: &str, what: &str, marker: &str) -> anyhow::Error {
    let cause = if !text.contains("-----BEGIN") {
        "it is not PEM text. Convert a DER or PKCS #12 file with openssl, and save a text file as UTF-8"
    } else if !text.contains(marker) {
        "it has other sections only"
    } else if marker.contains("KEY") && text.contains("ENCRYPTED") {
        "the key is encrypted. Decrypt it with openssl pkey"
    } else {
        "its section is cut short, or has lost its line breaks"
    };
    anyhow!("{} has no {what}: {cause}", path.display())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| diagnose(path, &text, "certificate", "BEGIN CERTIFICATE"))
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read(path)?;
    let found = PrivateKeyDer::from_pem_slice(text.as_bytes());
    found.map_err(|_| diagnose(path, &text, "unencrypted private key", "PRIVATE KEY"))
}
