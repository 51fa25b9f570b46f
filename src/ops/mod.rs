//! What the access method does, for every kind of index alike.
//!
//! The functions on every row's path call heap's directly, with no guard. That is
//! sound because their frames then hold nothing to drop, so a server error may jump
//! over them. All else runs inside [`crate::pg::guarded`].

pub mod analyze;
pub mod build;
pub mod cache;
pub mod dead_count;
pub mod room;
pub mod scan;
pub mod unique;
pub mod update;
pub mod vacuum;
