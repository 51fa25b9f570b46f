//! The functions with which a table's owner adopts, watches, checks and leaves it.

mod adopt;
mod announce;
mod backfill;
mod bloat;
mod blockers;
mod chains;
mod check;
mod estimate;
mod family;
mod indexes;
mod keys;
mod neighbours;
mod release;
mod server;
mod stale;
mod statistics;
mod tables;
mod upgrade;
