//! The functions with which a table's owner adopts, watches, checks and leaves it.

mod adopt;
mod announce;
mod bloat;
mod blockers;
mod chains;
mod check;
mod family;
mod indexes;
mod keys;
mod release;
mod stale;
mod statistics;
mod tables;
mod upgrade;
