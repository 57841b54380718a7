//! Java's `String.hashCode`, which RocketMQ uses for the tag codes in queue entries and for the keys in the index.

/// The running `String.hashCode` of UTF-8 text that is appended in parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct JavaHash(u32);

impl JavaHash {
    /// The hash of `topic#`, which starts every index key.
    pub fn of_topic(topic: &[u8]) -> Self {
        Self::default().append(topic).append_code_unit(u32::from(b'#'))
    }

    /// The index hash of a message key, where `self` comes from [`Self::of_topic`].
    /// As in RocketMQ, the result is the hash's absolute value, or 0 for `i32::MIN`.
    #[inline]
    pub fn key(self, key: &[u8]) -> u32 {
        let hash = self.append(key).0 as i32;
        hash.checked_abs().unwrap_or(0) as u32
    }

    /// The index hash of a tag, which RocketMQ 5.5 indexes as the key `T#tag`.
    #[inline]
    pub fn tag_key(self, tag: &[u8]) -> u32 {
        self.append_code_unit(u32::from(b'T'))
            .append_code_unit(u32::from(b'#'))
            .key(tag)
    }

    /// Appends one UTF-16 code unit.
    #[inline]
    fn append_code_unit(self, unit: u32) -> Self {
        Self(self.0.wrapping_mul(31).wrapping_add(unit))
    }

    /// Appends UTF-8 text. The text is hashed as ASCII first, and hashed again as UTF-16 if a byte was not ASCII.
    #[inline]
    fn append(self, text: &[u8]) -> Self {
        let mut hash = self;
        let mut seen_bits = 0;
        // Taking four characters per step keeps the chain of dependent multiplications short.
        let (quads, rest) = text.as_chunks::<4>();
        for quad in quads {
            seen_bits |= u32::from_ne_bytes(*quad);
            let [a, b, c, d] = quad.map(u32::from);
            let quad_hash = a * (31 * 31 * 31) + b * (31 * 31) + c * 31 + d;
            hash.0 = hash.0.wrapping_mul(31 * 31 * 31 * 31).wrapping_add(quad_hash);
        }
        for &byte in rest {
            seen_bits |= u32::from(byte);
            hash = hash.append_code_unit(u32::from(byte));
        }
        let is_ascii = seen_bits & 0x8080_8080 == 0;
        if is_ascii { hash } else { self.append_non_ascii(text) }
    }

    #[cold]
    fn append_non_ascii(self, text: &[u8]) -> Self {
        String::from_utf8_lossy(text)
            .encode_utf16()
            .fold(self, |hash, unit| hash.append_code_unit(u32::from(unit)))
    }
}

/// The tag code of a queue entry: the tag's hash, with its sign extended.
#[inline]
pub(crate) fn tag_code(tag: &[u8]) -> i64 {
    i64::from(JavaHash::default().append(tag).0 as i32)
}
