//! Chains, notes, edits and index pages as bytes, in safe code that knows nothing
//! of the server.

#![forbid(unsafe_code)]

mod columns;
mod edit;
#[cfg(test)]
mod fixture;
mod index_page;
mod page;

pub use columns::*;
pub use edit::*;
pub use index_page::*;
pub use page::*;

/// The size of every table and index page.
pub const PAGE_SIZE: usize = 8192;

/// The number of a page within its relation.
pub type Block = u32;
/// The number of a line pointer within its page, from 1.
pub type Offset = u16;
/// A transaction id.
pub type Xid = u32;

/// The address of a line pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid {
    pub block: Block,
    pub offset: Offset,
}

impl Tid {
    /// Decodes the six bytes in which pages store an address.
    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        Self {
            block: u32::from(read_u16(bytes, 0)) << 16 | u32::from(read_u16(bytes, 2)),
            offset: read_u16(bytes, 4),
        }
    }

    /// The reverse.
    #[inline]
    pub fn bytes(self) -> [u8; 6] {
        let ([a, b, c, d], [e, f]) = (self.block.to_le_bytes(), self.offset.to_le_bytes());
        [c, d, a, b, e, f]
    }
}

#[inline]
pub fn read_u16(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// A position in the WAL, which pages store with its high half first.
#[inline]
pub fn read_lsn(bytes: &[u8], at: usize) -> u64 {
    u64::from(read_u32(bytes, at)) << 32 | u64::from(read_u32(bytes, at + 4))
}

#[inline]
pub fn read_u32(bytes: &[u8], at: usize) -> u32 {
    let field = &bytes[at..at + 4];
    u32::from_le_bytes([field[0], field[1], field[2], field[3]])
}
