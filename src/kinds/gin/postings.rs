//! The lists of addresses that GIN keeps for a key.

use warm_format::{Tid, read_u16};

const TID_SIZE: usize = 6;
/// An address is packed into one number, with so many bits for its offset.
const OFFSET_BITS: u32 = 11;

/// Reads `count` plain addresses, as servers before 9.4 wrote them.
pub fn read_plain(bytes: &[u8], count: usize, out: &mut Vec<Tid>) -> Option<()> {
    let (tids, _) = bytes.get(..count * TID_SIZE)?.as_chunks::<TID_SIZE>();
    out.extend(tids.iter().map(|tid| Tid::read(tid)));
    Some(())
}

/// Reads one segment: an address, a length, and the steps to the next addresses in seven-bit
/// groups. Returns what follows it.
pub fn read_segment<'b>(bytes: &'b [u8], out: &mut Vec<Tid>) -> Option<&'b [u8]> {
    let (header, rest) = bytes.split_at_checked(TID_SIZE + 2)?;
    let (first, len) = (Tid::read(header), usize::from(read_u16(header, TID_SIZE)));
    let mut number = u64::from(first.block) << OFFSET_BITS | u64::from(first.offset);
    out.push(first);
    for step in rest.get(..len)?.split_inclusive(|byte| byte & 0x80 == 0) {
        if step.len() > 7 || step.last()? & 0x80 != 0 {
            return None;
        }
        number += (step.iter().rev()).fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
        out.push(Tid {
            block: (number >> OFFSET_BITS).try_into().ok()?,
            offset: (number % (1 << OFFSET_BITS)) as u16,
        });
    }
    rest.get(len.next_multiple_of(2)..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<(Vec<(u32, u16)>, usize)> {
        let mut tids = Vec::new();
        let rest = read_segment(bytes, &mut tids)?.len();
        Some((tids.iter().map(|it| (it.block, it.offset)).collect(), rest))
    }

    #[test]
    fn steps_cross_blocks_and_must_be_whole() {
        let sound = [0, 0, 5, 0, 1, 0, 3, 0, 2, 0x80, 0x10, 0, 9];
        assert_eq!(read(&sound), Some((vec![(5, 1), (5, 3), (6, 3)], 1)));
        assert_eq!(read(&sound[..10]), None);
        assert_eq!(read(&[0, 0, 5, 0, 1, 0, 2, 0, 2, 0x80]), None);
        assert_eq!(read(&[255, 255, 255, 255, 1, 0, 2, 0, 0x80, 0x10]), None);
    }
}
