//! Stores that Apache RocketMQ wrote.
//!
//! Each archive holds `store/`, `broker.conf` and `expected.jsonl`. Beside those in
//! `tests/fixtures`, any in the directory that `MQSTORE_JAVA_STORES` names are checked too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use mqstore::Config;
use serde_json::Value;

use super::{names_in, scratch};

pub struct JavaStore {
    pub name: String,
    pub dir: PathBuf,
    pub config: Config,
    pub expected: Vec<Value>,
    _scratch: tempfile::TempDir,
}

pub fn all() -> Vec<JavaStore> {
    let dirs = [
        Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")),
        std::env::var_os("MQSTORE_JAVA_STORES").map(PathBuf::from),
    ];
    let archives = dirs
        .into_iter()
        .flatten()
        .flat_map(|dir| fs::read_dir(dir).unwrap())
        .map(|entry| entry.unwrap().path());
    let stores: Vec<_> = archives
        .filter(|path| path.to_string_lossy().ends_with(".tar.gz"))
        .map(|path| unpack(&path))
        .collect();
    assert!(!stores.is_empty());
    stores
}

fn unpack(archive: &Path) -> JavaStore {
    let scratch = scratch();
    tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive).unwrap()))
        .unpack(scratch.path())
        .unwrap();
    let name = names_in(scratch.path()).remove(0);
    let root = scratch.path().join(&name);
    let mut config = Config::default();
    for (key, value) in fs::read_to_string(root.join("broker.conf"))
        .unwrap()
        .lines()
        .filter_map(|line| line.split_once('='))
    {
        assert!(matches!(
            config.set(key, value),
            Ok(_) | Err(mqstore::Error::UnknownSetting { .. })
        ));
    }
    let expected = fs::read_to_string(root.join("expected.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    JavaStore {
        name,
        dir: root.join("store"),
        config,
        expected,
        _scratch: scratch,
    }
}
