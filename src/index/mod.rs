//! What we know of a table's indexes, and what we ask of each kind.

mod backoff;
mod entry;
mod facts;
mod key;
mod kind;
mod refusal;
mod stale;
mod terms;

pub use backoff::*;
pub use entry::*;
pub use facts::*;
pub use kind::*;
pub use refusal::*;
pub use stale::*;
pub use terms::*;
