//! The string hash that Java's queue entries and index are built on.

/// Java's `String.hashCode` of UTF-8 text that arrives in parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct JavaHash(u32);

impl JavaHash {
    /// The hash of `topic#`, which starts every index key.
    pub fn of_topic(topic: &[u8]) -> Self {
        Self::default().then(topic).unit(u32::from(b'#'))
    }

    /// The index hash of a message key, given the hash of its topic.
    #[inline]
    pub fn key(self, key: &[u8]) -> u32 {
        (self.then(key).0 as i32).checked_abs().unwrap_or(0) as u32
    }

    /// The index hash of a tag, which RocketMQ 5.5 enters as the key `T#tag`.
    #[inline]
    pub fn tag_key(self, tag: &[u8]) -> u32 {
        self.unit(u32::from(b'T')).unit(u32::from(b'#')).key(tag)
    }

    #[inline]
    fn unit(self, unit: u32) -> Self {
        Self(self.0.wrapping_mul(31).wrapping_add(unit))
    }

    #[inline]
    fn then(mut self, text: &[u8]) -> Self {
        // Four characters a step keep the chain of dependent multiplications short.
        let (quads, rest) = text.as_chunks::<4>();
        let start = self;
        let mut high_bits = 0;
        for quad in quads {
            high_bits |= u32::from_ne_bytes(*quad);
            let [a, b, c, d] = quad.map(u32::from);
            self.0 =
                self.0.wrapping_mul(31 * 31 * 31 * 31).wrapping_add(a * (31 * 31 * 31) + b * (31 * 31) + c * 31 + d);
        }
        for &byte in rest {
            high_bits |= u32::from(byte);
            self = self.unit(u32::from(byte));
        }
        if high_bits & 0x8080_8080 == 0 { self } else { start.then_utf16(text) }
    }

    #[cold]
    fn then_utf16(self, text: &[u8]) -> Self {
        String::from_utf8_lossy(text).encode_utf16().fold(self, |hash, unit| hash.unit(u32::from(unit)))
    }
}

/// The code under which a queue entry carries a tag.
#[inline]
pub(crate) fn tag_code(tag: &[u8]) -> i64 {
    i64::from(JavaHash::default().then(tag).0 as i32)
}
