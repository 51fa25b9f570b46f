//! Deleting stale entries before VACUUM comes.
//!
//! `purge` deletes, for a `scan` that has met such entries and for the `bottom_up` pass
//! of an update whose leaf is full, which asks the `suspects` where to look.

mod bottom_up;
mod purge;
mod scan;
mod server_passes;
mod suspects;

pub use bottom_up::make_room;
pub use purge::Purge;
pub use scan::Cleanup;
pub use server_passes::choose_deletions;
pub use suspects::Suspects;
