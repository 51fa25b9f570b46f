//! Putting pages into the visibility map, so that the server's last pass skips them.

use super::work::Work;
use crate::pg::compat::vacuum::Ages;
use crate::pg::vacuum::Vacuum;
use crate::pg::{
    AllVisible, Conflict, Exclusive, FIRST_NORMAL_XID, Fate, Locked, VisibilityMap, follows,
};
use warm_format::{ALL_VISIBLE, Block, Pointer, Version};

/// Puts a page into the visibility map, if the plan is to and the page is fit. The map must then
/// have been pinned for it.
pub fn offer_to_map(
    work: &mut Work<'_>,
    map: &VisibilityMap,
    block: Block,
    lock: Locked<'_, Exclusive>,
) {
    if let Some(ages) = work.plan.map_ages
        && let Some(visible) = all_visible(work.vacuum, &lock, block, ages)
        && (visible.is_frozen || !work.plan.maps_only_frozen)
    {
        map.set(work.vacuum.table, block, lock, visible);
        work.report.pages_mapped += 1;
    }
}

/// `Some` if the page can go into the visibility map, and the server's pass has nothing
/// else to do there.
fn all_visible(
    vacuum: &Vacuum<'_>,
    lock: &Locked<'_, Exclusive>,
    block: Block,
    ages: Ages,
) -> Option<AllVisible> {
    let (page, horizon) = (lock.page(), vacuum.horizon());
    // A page that has never had a row may be absent from the WAL.
    if page.last_offset() == 0 || page.flags() & ALL_VISIBLE != 0 {
        return None;
    }
    let mut visible = AllVisible {
        newest: Conflict::default(),
        is_frozen: true,
    };
    for (offset, pointer) in page.pointers() {
        if matches!(pointer, Pointer::Unused | Pointer::Redirect(_)) {
            continue;
        }
        // A dead pointer or a note has no version.
        let is_live = |version: &Version<'_>| horizon.fate(lock, block, *version) == Fate::Live;
        page.version(offset).filter(is_live)?;
        // Judging it may have set hint bits.
        let version = (lock.page().version(offset)).filter(Version::is_hinted_committed)?;
        let xmin = version.xmin();
        if xmin >= FIRST_NORMAL_XID && !follows(ages.oldest_xmin, xmin) {
            return None;
        }
        visible.newest.add(Conflict(xmin));
        let mut unfrozen =
            (version.plain_xids()?.into_iter()).filter(|&xid| xid >= FIRST_NORMAL_XID);
        visible.is_frozen &= unfrozen.clone().next().is_none();
        if unfrozen.any(|xid| follows(ages.freeze_limit, xid)) {
            return None;
        }
    }
    Some(visible)
}
