//! Table pages built by hand, for unit tests.

use super::{
    CHAIN_FLAGS_AT, LOWER_AT, Offset, PAGE_SIZE, POINTERS_AT, Page, UPPER_AT, Xid, read_u16,
};

pub struct Fixture(pub [u8; PAGE_SIZE]);

impl Fixture {
    pub fn new() -> Self {
        let mut fixture = Self([0; PAGE_SIZE]);
        fixture.put(LOWER_AT, &(POINTERS_AT as u16).to_le_bytes());
        fixture.put(UPPER_AT, &(PAGE_SIZE as u16).to_le_bytes());
        fixture
    }

    pub fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }

    pub fn pointer(&mut self, raw: u32) {
        let lower = read_u16(&self.0, LOWER_AT);
        self.put(lower.into(), &raw.to_le_bytes());
        self.put(LOWER_AT, &(lower + 4).to_le_bytes());
    }

    pub fn version(&mut self, xmin: Xid, xmax: Xid, next: Offset, flags: u8) {
        let upper = read_u16(&self.0, UPPER_AT) - 24;
        let start = usize::from(upper);
        self.put(UPPER_AT, &upper.to_le_bytes());
        self.put(start, &xmin.to_le_bytes());
        self.put(start + 4, &xmax.to_le_bytes());
        self.put(start + 16, &next.to_le_bytes());
        self.put(start + CHAIN_FLAGS_AT, &[flags]);
        self.pointer(24 << 17 | 1 << 15 | u32::from(upper));
    }

    pub fn page(&self) -> Page<'_> {
        Page::new(&self.0, |_| unreachable!("fixtures have no multixacts"))
    }
}
