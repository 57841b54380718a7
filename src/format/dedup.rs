//! The rows of the deduplication journal, each with an id and the receipt of the put that first had it.

use std::hash::Hasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::Reader;

pub(crate) const ROW_LEN: usize = 64;

/// A topic and a deduplication id, as two SipHash-2-4 values in big-endian order, with the keys (0, 0) and (0, 1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IdHash(pub [u8; 16]);

impl IdHash {
    pub fn of(topic: &[u8], id: &[u8]) -> Self {
        let [high, low] = [0, 1].map(|key| {
            #[expect(
                deprecated,
                reason = "its successor does not promise an algorithm, which a file format needs"
            )]
            let mut hasher = std::hash::SipHasher::new_with_keys(0, key);
            hasher.write(topic);
            // No topic contains a zero.
            hasher.write(&[0]);
            hasher.write(id);
            u128::from(hasher.finish())
        });
        Self((high << 64 | low).to_be_bytes())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub id: IdHash,
    pub log_offset: u64,
    pub queue_offset: u64,
    pub store_timestamp: i64,
    pub size: u32,
    pub store_host: SocketAddr,
}

impl Row {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (ip_version, ip) = match self.store_host.ip() {
            IpAddr::V4(ip) => (4u16, ip.to_ipv6_mapped()),
            IpAddr::V6(ip) => (6, ip),
        };
        out.extend(self.id.0);
        out.extend(self.log_offset.to_be_bytes());
        out.extend(self.queue_offset.to_be_bytes());
        out.extend(self.store_timestamp.to_be_bytes());
        out.extend(self.size.to_be_bytes());
        out.extend(ip_version.to_be_bytes());
        out.extend(ip.octets());
        out.extend(self.store_host.port().to_be_bytes());
    }

    /// Returns `None` if `bytes` are shorter than a row.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(Self {
            id: IdHash(reader.array()?),
            log_offset: reader.u64()?,
            queue_offset: reader.u64()?,
            store_timestamp: reader.i64()?,
            size: reader.u32()?,
            store_host: {
                let ip_version = reader.u16()?;
                let ip = IpAddr::V6(Ipv6Addr::from(reader.array::<16>()?));
                SocketAddr::new(if ip_version == 4 { ip.to_canonical() } else { ip }, reader.u16()?)
            },
        })
    }
}
