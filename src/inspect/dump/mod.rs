//! Decodes one file of a store field by field, for `mqstore dump`.
//!
//! The file may be torn or damaged, and may have been moved or renamed.

mod decoder;
mod dedup;
mod index;
mod item;
mod key_lookup;
mod kind;
mod log;
mod metadata_files;
mod queue;
mod record;
mod search;
mod segment;
mod write_header;

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

pub use item::{DumpFault, DumpField, DumpItem, DumpValue};
pub use kind::FileKind;

use crate::config::Config;
use crate::disk::{Access, File};
use crate::error::{Error, Result};
use crate::format::parse_offset_name;

/// The callback that receives each item, and returns whether the dump is to continue.
type Visit<'a> = &'a mut dyn FnMut(DumpItem) -> ControlFlow<()>;

/// A file that is open to be decoded. Nothing is changed or locked.
///
/// ```
/// use std::ops::ControlFlow;
///
/// let path = concat!(env!("CARGO_MANIFEST_DIR"), "/store-layout/sample/checkpoint");
/// mqstore::Dump::open(path, None, &mqstore::Config::default())?.visit(0, |item| {
///     item.fields.iter().for_each(|field| println!("{}: {:?}", field.name, field.value));
///     ControlFlow::Continue(())
/// })?;
/// # Ok::<(), mqstore::Error>(())
/// ```
pub struct Dump {
    file: File,
    len: u64,
    kind: FileKind,
    config: Config,
}

impl Dump {
    /// Opens the file at `path`. Without a `kind`, the kind is detected from the file's content and name. `config`
    /// matters only for an index file whose numbers of slots and entries cannot be worked out.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if `path` is not a regular file, or its kind cannot be detected; or an I/O error.
    pub fn open(path: impl AsRef<Path>, kind: Option<FileKind>, config: &Config) -> Result<Self> {
        let path = path.as_ref();
        let disk = &config.disk;
        if disk.exists(path)? && disk.file_len(path)?.is_none() {
            return Err(Error::invalid_request(format!(
                "{} is not a regular file",
                path.display()
            )));
        }
        let file = disk.open(path, Access::Read)?;
        let len = file.len()?;
        let kind = match kind {
            Some(kind) => kind,
            None => kind::detect(&file, len)?.ok_or_else(|| {
                Error::invalid_request(format!("cannot tell what kind of file {} is", path.display()))
            })?,
        };
        Ok(Self {
            file,
            len,
            kind,
            config: config.clone(),
        })
    }

    /// The kind of file that this is decoded as.
    pub fn kind(&self) -> FileKind {
        self.kind
    }

    /// Calls `visit` with the file's items in order, until `visit` breaks. The dump continues after damage.
    ///
    /// `from` is where to start: a log offset, a queue offset or the number of an entry or row, depending on the file's kind.
    /// In a log or queue file, a `from` that is below the file's first offset counts from the start of the file.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] for an index file whose number of slots is unknown, or an I/O error.
    /// Damage is not an error: it is reported in [`DumpItem::fault`].
    pub fn visit(&self, from: u64, mut visit: impl FnMut(DumpItem) -> ControlFlow<()>) -> Result<()> {
        match self.kind {
            FileKind::CommitLog | FileKind::ConsumeQueue if self.len == 0 => {
                _ = visit(DumpItem::fault_only("end", 0, "the file is empty"));
                Ok(())
            }
            FileKind::CommitLog => log::visit_items(self, from, &mut visit),
            FileKind::Segment => segment::visit_items(self, from, &mut visit),
            FileKind::KeyLookup => key_lookup::visit_items(self, from, &mut visit),
            FileKind::DedupJournal => dedup::visit_items(self, from, &mut visit),
            FileKind::ConsumeQueue => queue::visit_items(self, from, &mut visit),
            FileKind::Index => index::visit_items(self, from, &mut visit),
            _ => metadata_files::visit_items(self, &mut visit),
        }
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dump")
            .field("path", &self.file.path())
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

/// The number that a file's name starts with, if it has 20 digits there.
fn number_in_name(file: &File) -> Option<u64> {
    let name = file.path().file_name()?.to_str()?;
    parse_offset_name(name.get(..20)?)
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
