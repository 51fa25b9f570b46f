//! The functions with which a table's owner adopts, watches, checks and leaves it.

mod chains;
mod check;
mod read;
mod stale;
mod statistics;
mod tables;
