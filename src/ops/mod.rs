//! What the access method does, for every kind of index alike.

#![forbid(unsafe_code)]

pub mod analyze;
pub mod build;
pub mod cache;
pub mod dead_count;
pub mod explain;
pub mod room;
pub mod scan;
pub mod unique;
pub mod update;
pub mod vacuum;
