//! The functions with which a table's owner adopts, watches, checks and leaves it.

mod statistics;
