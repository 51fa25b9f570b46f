//! GIN's packed lists of addresses, as bytes.
//!
//! The `read_` functions take any bytes. The others expect those of a sound index.

use std::ops::Range;
use warm_format::{Tid, read_u16};

pub const TID_SIZE: usize = 6;
/// A segment's first address, and the length of its steps.
pub const HEADER: usize = TID_SIZE + 2;
/// An address is packed into one number, with so many bits for its offset.
const OFFSET_BITS: u32 = 11;
/// A *pad* is a last group of zero, which makes a step one byte longer than it need be. A step may have
/// several. A list that may grow has one after so many bytes.
const PAD_SPACING: usize = 16;
/// The server reads no more groups of one step.
const MOST_GROUPS: usize = 7;

/// Reads `count` plain addresses, as servers before 9.4 wrote them.
pub fn read_plain(bytes: &[u8], count: usize, out: &mut Vec<Tid>) -> Option<()> {
    let (tids, _) = bytes.get(..count * TID_SIZE)?.as_chunks::<TID_SIZE>();
    out.extend(tids.iter().map(|tid| Tid::read(tid)));
    Some(())
}

/// Reads one segment: an address, a length, and the steps to the next addresses in seven-bit
/// groups. Returns what follows it.
pub fn read_segment<'b>(bytes: &'b [u8], out: &mut Vec<Tid>) -> Option<&'b [u8]> {
    let (first, steps, rest) = split(bytes)?;
    out.reserve(1 + steps.len());
    out.push(first);
    let (mut number, mut shift) = (number_of(first), 0);
    for &byte in steps {
        number += u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            out.push(Tid {
                block: (number >> OFFSET_BITS).try_into().ok()?,
                offset: (number % (1 << OFFSET_BITS)) as u16,
            });
            shift = 0;
        } else {
            shift = Some(shift + 7).filter(|&shift| shift < 49)?;
        }
    }
    (shift == 0).then_some(rest)
}

/// The first segment's first address and its steps, and what follows it.
fn split(bytes: &[u8]) -> Option<(Tid, &[u8], &[u8])> {
    let (header, rest) = bytes.split_at_checked(HEADER)?;
    let len = usize::from(read_u16(header, TID_SIZE));
    Some((
        Tid::read(header),
        rest.get(..len)?,
        rest.get(len.next_multiple_of(2)..)?,
    ))
}

fn number_of(tid: Tid) -> u64 {
    u64::from(tid.block) << OFFSET_BITS | u64::from(tid.offset)
}

/// Pads the step until all `steps` have that `len`, as far as it can be.
#[inline]
fn push_step(steps: &mut Vec<u8>, mut step: u64, len: usize) {
    let len = len.min(steps.len() + MOST_GROUPS);
    while step > 0x7f || steps.len() + 1 < len {
        steps.push(step as u8 | 0x80);
        step >>= 7;
    }
    steps.push(step as u8);
}

fn segment(first: Tid, steps: &[u8]) -> Vec<u8> {
    let len = (steps.len() as u16).to_le_bytes();
    [&first.bytes()[..], &len, steps, &[0][..steps.len() % 2]].concat()
}

pub fn first_segment(bytes: &[u8]) -> &[u8] {
    let (.., rest) = split(bytes).expect("a list of addresses is malformed");
    &bytes[..bytes.len() - rest.len()]
}

/// One segment, or none for no address.
pub fn pack(tids: &[Tid], has_pads: bool) -> Vec<u8> {
    let (mut steps, mut last_pad) = (Vec::with_capacity(3 * tids.len()), 0);
    for two in tids.windows(2) {
        let step = number_of(two[1]) - number_of(two[0]);
        let start = steps.len();
        push_step(&mut steps, step, 0);
        if has_pads && steps.len() >= last_pad + PAD_SPACING {
            last_pad = steps.len();
            steps.truncate(start);
            push_step(&mut steps, step, last_pad + 1);
        }
    }
    (tids.first()).map_or_else(Vec::new, |&first| segment(first, &steps))
}

pub fn unpack_into(mut segments: &[u8], tids: &mut Vec<Tid>) {
    tids.clear();
    while !segments.is_empty() {
        segments = read_segment(segments, tids).expect("a list of addresses is malformed");
    }
}

pub fn unpack(segments: &[u8]) -> Vec<Tid> {
    let mut tids = Vec::new();
    unpack_into(segments, &mut tids);
    tids
}

/// The addresses that are not before `from`, of the first segment that has any.
pub fn next_from(mut segments: &[u8], from: Tid) -> Vec<Tid> {
    while let Some((_, _, rest)) = split(segments) {
        if split(rest).is_none_or(|(next, ..)| next > from) {
            let mut tids = unpack(&segments[..segments.len() - rest.len()]);
            tids.retain(|&tid| tid >= from);
            if !tids.is_empty() {
                return tids;
            }
        }
        segments = rest;
    }
    Vec::new()
}

/// A list that differs from an earlier one only in its header, and in the bytes that have `changed`.
pub struct Spliced {
    pub list: Vec<u8>,
    pub changed: Range<usize>,
}

/// Puts `new` in the place of some `steps`. What follows moves only as far as the pads that it
/// takes to make up for that.
fn splice(first: Tid, old: &[u8], replaced: Range<usize>, new: &[u8]) -> Spliced {
    let mut steps = [&old[..replaced.start], new, &old[replaced.end..]].concat();
    let mut end = replaced.start + new.len();
    while steps.len() > old.len()
        && let Some(distance) = steps[end..].iter().position(|&byte| byte == 0)
    {
        end += distance;
        steps.remove(end);
        steps[end - 1] &= 0x7f;
    }
    let list = segment(first, &steps);
    let end = match steps.len() == old.len() {
        true => HEADER + end,
        false => list.len(),
    };
    let changed = HEADER + replaced.start..end;
    Spliced { list, changed }
}

/// A list of one segment or none with `tid` in it. `None` if it is there already.
pub fn with_added(list: &[u8], tid: Tid) -> Option<Spliced> {
    let Some((first, steps, _)) = split(list) else {
        return Some(splice(tid, &[], 0..0, &[]));
    };
    let (wanted, mut before, mut new) = (number_of(tid), number_of(first), Vec::new());
    if wanted <= before {
        push_step(&mut new, before - wanted, 0);
        return (wanted < before).then(|| splice(tid, steps, 0..0, &new));
    }
    // The step that passes it begins at `start`, and ends before `end`.
    let (mut start, mut end, mut after, mut shift) = (0, 0, before, 0);
    while end < steps.len() && (shift > 0 || after < wanted) {
        after += u64::from(steps[end] & 0x7f) << shift;
        shift = if steps[end] & 0x80 == 0 { 0 } else { shift + 7 };
        end += 1;
        if shift == 0 && after < wanted {
            (start, before) = (end, after);
        }
    }
    push_step(&mut new, wanted - before, 0);
    if after > wanted {
        push_step(&mut new, after - wanted, end - start);
    }
    (after != wanted).then(|| splice(first, steps, start..end, &new))
}

/// A list of one segment with only the `kept` addresses, of which there must be one. Pads take the
/// place of the steps that go, so that the others stay where they are.
pub fn with_only(list: &[u8], kept: &[Tid]) -> Vec<u8> {
    let (first, old, _) = split(list).expect("a list of addresses is malformed");
    let (mut steps, mut number, mut shift) = (Vec::with_capacity(old.len()), number_of(first), 0);
    let mut end = 0;
    for two in kept.windows(2) {
        let wanted = number_of(two[1]);
        while shift > 0 || number < wanted {
            number += u64::from(old[end] & 0x7f) << shift;
            shift = if old[end] & 0x80 == 0 { 0 } else { shift + 7 };
            end += 1;
        }
        push_step(&mut steps, wanted - number_of(two[0]), end);
    }
    segment(kept[0], &steps)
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
    fn an_address_is_spliced_in_at_any_place_and_only_once() {
        let places = [
            (0, 1),
            (0, 2),
            (0, 291),
            (1, 1),
            (9, 7),
            (70_000, 3),
            (u32::MAX - 1, 5),
        ];
        let all = places.map(|(block, offset)| Tid { block, offset });
        for chosen in 0..1 << all.len() {
            let some =
                |set: u32| Vec::from_iter((0..7).filter(|n| set >> n & 1 == 1).map(|n| all[n]));
            let list = pack(&some(chosen), false);
            assert_eq!(unpack(&list), some(chosen));
            for (n, &tid) in all.iter().enumerate() {
                assert_eq!(next_from(&list, tid), some(chosen >> n << n));
                let added = with_added(&list, tid);
                assert_eq!(added.is_none(), chosen >> n & 1 == 1);
                if let Some(added) = added {
                    assert_eq!(added.list, pack(&some(chosen | 1 << n), false));
                    assert_eq!(as_logged(&list, &added), added.list);
                }
            }
        }
    }

    /// What a standby makes of the `old` list, from the header and the changed bytes alone.
    fn as_logged(old: &[u8], Spliced { list, changed }: &Spliced) -> Vec<u8> {
        let mut bytes = old.to_vec();
        bytes.resize(list.len(), 0xff);
        for part in [0..HEADER, changed.clone()] {
            bytes[part.clone()].copy_from_slice(&list[part]);
        }
        bytes
    }

    #[test]
    fn pads_keep_a_splice_short_until_they_are_used_up() {
        for spread in [1, 40, 70_000, u32::MAX / 1009] {
            let tid = |n: u32| Tid {
                block: n * 389 % 1009 / 7 * spread,
                offset: (n * 389 % 1009 % 7 * 40 + 1) as u16,
            };
            let mut all = Vec::from_iter((1..500).map(tid));
            all.sort();
            let (mut list, mut moved) = (pack(&all, true), 0);
            for n in (0..1).chain(500..1009) {
                let added = with_added(&list, tid(n)).unwrap();
                assert_eq!(as_logged(&list, &added), added.list);
                moved += usize::from(n < 510) * added.changed.len();
                all.insert(all.partition_point(|&it| it < tid(n)), tid(n));
                list = added.list;
                assert_eq!(unpack(&list), all);
                assert!(with_added(&list, tid(n)).is_none());
            }
            assert!(moved < 10 * 4 * PAD_SPACING, "{moved} at {spread}");
            assert!(list.len() <= pack(&all, false).len() + 8);
        }
    }

    #[test]
    fn addresses_go_and_come_back_while_the_other_bytes_stay() {
        for spread in [1, 40, 70_000, u32::MAX / 200] {
            let tid = |n: u32| Tid {
                block: n / 3 * spread,
                offset: (n % 3 * 130 + 1) as u16,
            };
            let all = Vec::from_iter((0..500).map(tid));
            for (from, count) in [(0, 1), (0, 9), (7, 1), (200, 30), (499, 1), (1, 499)] {
                let old = pack(&all, from % 2 == 0);
                let kept = [&all[..from], &all[from + count..]].concat();
                let mut list = with_only(&old, &kept);
                assert_eq!(unpack(&list), kept);
                let changed = list.iter().zip(&old).filter(|(a, b)| a != b).count();
                assert!(
                    list.len() <= old.len() && changed <= 32 * count,
                    "{changed}"
                );
                for &tid in &all[from..from + count] {
                    let added = with_added(&list, tid).unwrap();
                    assert_eq!(as_logged(&list, &added), added.list);
                    list = added.list;
                }
                assert_eq!(unpack(&list), all);
            }
        }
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
