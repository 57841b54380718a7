//! One file of a store, decoded field by field. It may be torn, or lie anywhere under any name.

mod index;
mod item;
mod kind;
mod log;
mod metadata_files;
mod queue;
mod record;

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

pub use item::{DumpFault, DumpField, DumpItem, DumpValue};
pub use kind::FileKind;

use crate::config::Config;
use crate::disk::{Access, File};
use crate::error::{Error, Result};

/// Takes each item, and says whether it wants more.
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
    /// Without a `kind`, that is told from the content, and failing that from the name. `config`
    /// matters only for an index file whose numbers of slots and entries cannot be worked out.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if it is no file, or its kind cannot be told; or an I/O error.
    pub fn open(path: impl AsRef<Path>, kind: Option<FileKind>, config: &Config) -> Result<Self> {
        let (path, disk) = (path.as_ref(), &config.disk);
        if disk.exists(path)? && disk.file_len(path)?.is_none() {
            return Err(Error::invalid_request(format!("{} is not a regular file", path.display())));
        }
        let file = disk.open(path, Access::Read)?;
        let len = file.len()?;
        let unknown = || Error::invalid_request(format!("cannot tell what kind of file {} is", path.display()));
        let kind = kind.map_or_else(|| kind::of(&file, len)?.ok_or_else(unknown), Ok)?;
        Ok(Self { file, len, kind, config: config.clone() })
    }

    /// The kind that it is read as.
    pub fn kind(&self) -> FileKind {
        self.kind
    }

    /// Offers `visit` the file's items in order, for as long as it continues. It goes on after damage.
    ///
    /// `from` is a log offset, a queue offset or an index entry's number, as the kind has it. In a
    /// log or queue file, one that is lower than the file's first counts from there.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] for an index file of unknown shape, or an I/O error. Damage is no error, but part of its item.
    pub fn visit(&self, from: u64, mut visit: impl FnMut(DumpItem) -> ControlFlow<()>) -> Result<()> {
        match self.kind {
            FileKind::CommitLog | FileKind::ConsumeQueue if self.len == 0 => {
                _ = visit(item::complaint("end", 0, "the file is empty"));
                Ok(())
            }
            FileKind::CommitLog => log::log_file(self, from, &mut visit),
            FileKind::Segment => log::segment(self, from, &mut visit),
            FileKind::ConsumeQueue => queue::entries(self, from, &mut visit),
            FileKind::Index => index::items(self, from, &mut visit),
            _ => metadata_files::items(self).map(|items| _ = items.into_iter().try_for_each(visit)),
        }
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dump").field("path", &self.file.path()).field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// The number that a file's name starts with, if it has 20 digits there.
fn number_in_name(file: &File) -> Option<u64> {
    crate::format::parse_offset_name(file.path().file_name()?.to_str()?.get(..20)?)
}
