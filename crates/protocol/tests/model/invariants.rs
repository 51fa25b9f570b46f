//! The five invariants of `docs/design/overview.md`.

use crate::world::{Entry, World, has, members};

pub type Invariant = fn(&World) -> bool;

pub const ALL: [(&str, Invariant); 5] = [
    ("Reachable", is_reachable),
    ("Once", |world| !world.has_twins),
    ("Noted", is_noted),
    // Each scan gives every key of every row that it sees, once, and nothing else.
    ("Rechecked", |world| !world.has_wrong_result),
    ("Constrained", |world| !world.has_false_conflict),
];

fn is_reachable(world: &World) -> bool {
    let running = world.snapshots.iter().flatten().map(|it| it.committed);
    let mut seen = running
        .chain([world.committed])
        .flat_map(|it| world.visible(it));
    // A row's terms must all be in one place.
    seen.all(|it| {
        let is_in = |set| members(it.keys).all(|key| Entry { key, root: it.root }.bit() & set != 0);
        is_in(world.entries) || is_in(world.pending)
    })
}

/// Also that no entry outlives its root's pointer, whose next row it would be a stale entry of.
fn is_noted(world: &World) -> bool {
    let roots = world.roots() | world.dead_pointers;
    let is_stale = |entry: Entry| {
        let mut chain = world.chain(entry.root);
        chain.any(|it| has(world.committed, it.number) && !has(it.keys, entry.key))
    };
    let is_marked = |root| {
        world.is_noted && world.mapped_at.is_none() && !world.chain(root).any(|it| it.is_sealed)
    };
    Entry::all_in(world.entries | world.pending)
        .all(|entry| has(roots, entry.root) && (is_marked(entry.root) || !is_stale(entry)))
}
