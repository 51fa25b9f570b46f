//! The steps by which updates, scans and VACUUM keep index entries right, in safe code that knows
//! nothing of the server. The server runs them, and so does the model under `tests/`.
//! `docs/design/protocols.md` describes each race.

#![forbid(unsafe_code)]

pub mod early;
mod growing;
mod host;
pub mod scan;
pub mod seal;
pub mod signals;
pub mod terms;
pub mod update;
pub mod vacuum;
pub mod version;

pub use growing::{Growing, Memory};
pub use host::{Host, Safeguard};
