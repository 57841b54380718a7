//! The envelope of mqstore's small files that are replaced whole.
//!
//! A sealed file contains two copies of magic, version, content and CRC, so that one flipped bit loses nothing.

use super::field;

const VERSION: u32 = 1;
/// The length of the magic and the version, which start each copy.
pub(crate) const HEAD_LEN: usize = 12;

/// Why a sealed file's content cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// The file is intact, but a later release wrote it.
    Newer,
    /// Neither copy is intact.
    Damaged,
}

/// Returns the bytes of a sealed file with this `content`.
pub(crate) fn seal(magic: [u8; 8], content: &[u8]) -> Vec<u8> {
    let mut copy = [&magic[..], &VERSION.to_be_bytes(), content].concat();
    copy.extend(crc32fast::hash(&copy).to_be_bytes());
    copy.repeat(2)
}

/// Returns the content of the first intact copy in the sealed file `bytes`.
pub(crate) fn open(magic: [u8; 8], bytes: &[u8]) -> Result<&[u8], Unreadable> {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    for copy in [first, second] {
        let Some((covered, crc)) = copy.split_last_chunk::<4>() else {
            continue;
        };
        let is_intact =
            covered.len() >= HEAD_LEN && covered.starts_with(&magic) && crc32fast::hash(covered).to_be_bytes() == *crc;
        if !is_intact {
            continue;
        }
        let version = u32::from_be_bytes(field(covered, magic.len()));
        if version > VERSION {
            return Err(Unreadable::Newer);
        }
        return Ok(&covered[HEAD_LEN..]);
    }
    Err(Unreadable::Damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_intact_copy_is_enough() {
        let magic = *b"MQSTEST\n";
        let mut file = seal(magic, b"content");
        file[HEAD_LEN] ^= 1;
        assert_eq!(open(magic, &file), Ok(&b"content"[..]));
        *file.last_mut().unwrap() ^= 1;
        assert_eq!(open(magic, &file), Err(Unreadable::Damaged));
    }
}
