//! The envelope of our small files that are replaced whole: two checksummed copies, so that
//! one flipped bit loses nothing.

use super::field;

const VERSION: u32 = 1;
pub(crate) const HEAD_LEN: usize = 12;

/// Why there is no content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// Intact, but written by a later release.
    Newer,
    Damaged,
}

pub(crate) fn seal(magic: [u8; 8], content: &[u8]) -> Vec<u8> {
    let mut copy = [&magic[..], &VERSION.to_be_bytes(), content].concat();
    copy.extend(crc32fast::hash(&copy).to_be_bytes());
    copy.repeat(2)
}

pub(crate) fn open(magic: [u8; 8], bytes: &[u8]) -> Result<&[u8], Unreadable> {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let is_intact = |(copy, crc): &(&[u8], &[u8; 4])| {
        copy.len() >= HEAD_LEN && copy.starts_with(&magic) && crc32fast::hash(copy).to_be_bytes() == **crc
    };
    match [first, second].into_iter().filter_map(<[u8]>::split_last_chunk).find(is_intact) {
        Some((copy, _)) if u32::from_be_bytes(field(copy, 8)) > VERSION => Err(Unreadable::Newer),
        Some((copy, _)) => Ok(&copy[HEAD_LEN..]),
        None => Err(Unreadable::Damaged),
    }
}
