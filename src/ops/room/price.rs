//! The one rule for room: a table spends no more on it than its moves have cost.
//!
//! A row that leaves its page writes every index, where one would have done. Those writes are priced
//! in bytes. The table makes room while they are a noticeable part of what its updates cost, and its
//! file may hold as many spare bytes as they have added up to, within the promised size.

use warm_format::{Block, MAX_POINTERS, PAGE_SIZE, POINTER_SIZE};

/// What a write to an index adds to the WAL at least.
const WRITE: u64 = 64;
/// The writes of an update that stays on its page: the row, and the index that changed.
const STAYING: u64 = 2;
/// Moves are noticeable from one part in so many.
const NOTICEABLE: u64 = 20;
/// The percentage of the file that may be spare, which keeps it below 1.3 times heap's.
const MOST_SPARE: u64 = 22;
/// So many spare pages matter in no table.
const TRIFLE: u64 = 8;

/// What one move costs, in a table whose indexes add up to so many writes.
#[derive(Clone, Copy)]
pub struct Price(u64);

impl Price {
    pub fn of(writes: usize) -> Self {
        // Staying saves even a table with one index a write, when the update is HOT.
        Self((writes as u64).saturating_sub(1).max(1))
    }

    pub fn bytes(self, moves: u64) -> u64 {
        WRITE * self.0 * moves
    }

    pub fn is_noticeable(self, moves: u64, updates: u64) -> bool {
        NOTICEABLE * self.0 * moves > STAYING * updates
    }
}

/// How many rows of that `size` may become chains, on a page with so many bytes `filled`. `None` if all.
///
/// Once its first version is pruned, a chain takes two line pointers. So a page of very narrow rows
/// keeps enough of them for seven eighths of the rows that it would have on heap.
#[inline]
pub fn affordable_chains(filled: usize, size: usize) -> Option<usize> {
    let rows = filled / (size.next_multiple_of(8) + POINTER_SIZE) * 7 / 8;
    Some(usize::from(MAX_POINTERS).saturating_sub(rows)).filter(|&chains| chains < rows)
}

/// The percentage of a file of so many `blocks` that may be spare, once moves have `cost` so much.
///
/// A transaction that has grown the file from its size at the `start` may be the only one of its kind.
/// Its share falls with the square of that growth, so that one update of every row ends within a tenth.
/// The second line pointers of rows of that `size` count as spare too.
pub fn spare_allowed(cost: u64, size: usize, start: Block, blocks: Block) -> usize {
    let most = match affordable_chains(PAGE_SIZE, size) {
        Some(_) => 0,
        None => MOST_SPARE - (100 * POINTER_SIZE / (size + POINTER_SIZE)) as u64,
    };
    let blocks = u64::from(blocks.max(1));
    let kept = (u64::from(start) as f64 / blocks as f64).min(1.0).powi(2);
    let earned = cost / (PAGE_SIZE as u64 / 100) / blocks;
    (earned.min((most as f64 * kept) as u64)).max(100 * TRIFLE / blocks) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dearer_moves_are_noticed_sooner_and_buy_more_room() {
        let [cheap, dear] = [3, 25].map(Price::of);
        assert!(!cheap.is_noticeable(5, 100) && cheap.is_noticeable(6, 100));
        assert!(!dear.is_noticeable(4, 1000) && dear.is_noticeable(5, 1000));
        let allowed = |price: Price, start| spare_allowed(price.bytes(3000), 500, start, 1000);
        assert_eq!(
            [
                allowed(cheap, 1000),
                allowed(dear, 1000),
                allowed(dear, 500)
            ],
            [4, 22, 5]
        );
        assert_eq!(spare_allowed(0, 500, 16, 16), 50);
        let narrow = |size| spare_allowed(dear.bytes(3000), size, 1000, 1000);
        assert_eq!([32, 64].map(narrow), [0, 17]);
    }
}
