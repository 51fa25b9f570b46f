//! What a round remembers of each page, in one allocation that may fail.

use crate::pg::Growing;

/// A mark and some items for each of a run of pages.
pub struct ByPage<Mark, Item> {
    /// With the end of each page's items.
    marks: Growing<(Mark, usize)>,
    items: Growing<Item>,
}

fn spare<T>(list: &mut Growing<T>) -> usize {
    list.with_room(0).spare_capacity_mut().len()
}

impl<Mark: Copy, Item: Copy> ByPage<Mark, Item> {
    pub fn new() -> Self {
        Self {
            marks: Growing::new(),
            items: Growing::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.marks.len()
    }

    /// Whether another page like the last would make it grow beyond `limit` bytes.
    pub fn is_full(&mut self, limit: usize) -> bool {
        let Some((_, last)) = self.get_mut(self.len().wrapping_sub(1)) else {
            return false;
        };
        let must_grow = last.len() > spare(&mut self.items) || spare(&mut self.marks) == 0;
        let is_large = self.marks.bytes() + self.items.bytes() >= limit;
        must_grow && is_large
    }

    /// Keeps the memory. Growing anew in each round would leave holes in the process's heap.
    pub fn clear(&mut self) {
        self.marks.clear();
        self.items.clear();
    }

    pub fn push(&mut self, mark: Mark, items: &[Item]) {
        self.items.with_room(items.len()).extend(items);
        self.marks.push((mark, self.items.len()));
    }

    pub fn get_mut(&mut self, page: usize) -> Option<(Mark, &mut [Item])> {
        let &(mark, end) = self.marks.get(page)?;
        let start = self.marks[..page].last().map_or(0, |before| before.1);
        Some((mark, &mut self.items[start..end]))
    }

    pub fn items(&self) -> impl Iterator<Item = &[Item]> {
        let mut start = 0;
        (self.marks.iter())
            .map(move |&(_, end)| &self.items[std::mem::replace(&mut start, end)..end])
    }
}
