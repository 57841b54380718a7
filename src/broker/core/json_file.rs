//! The small JSON files that the broker keeps beside the store's own.

use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{BrokerError, Result};
use crate::cli_support::replace_file;

/// The file's content, or the default if there is no file.
pub fn load<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let loaded = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    loaded.map_err(|error| BrokerError::failed(format!("cannot read {}: {error}; mend or remove it", path.display())))
}

/// Like [`load`], with an error that quotes nothing of the file.
pub fn load_with_secrets<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let cannot_read = |cause: String| BrokerError::failed(format!("cannot read {}: {cause}", path.display()));
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        bytes => bytes.map_err(|error| cannot_read(error.to_string()))?,
    };
    serde_json::from_slice(&bytes).map_err(|error| {
        cannot_read(format!(
            "it has a fault at line {}, column {}",
            error.line(),
            error.column()
        ))
    })
}

/// Durably replaces the file, unless `content` takes more than `max_len` bytes.
pub fn save(path: &Path, content: &impl Serialize, max_len: usize) -> Result<()> {
    let bytes = serde_json::to_vec(content).expect("tables of text are JSON");
    if bytes.len() > max_len {
        let name = path.file_name().unwrap_or_default().display();
        return Err(BrokerError::invalid_request(format!("{name} may take {max_len} bytes")));
    }
    Ok(replace_file(path, &bytes)?)
}
