//! The wrappers around the server that only the SQL functions need.

#![allow(unsafe_code, reason = "it calls the server")]

mod access;
mod cached_pages;
mod compat;
mod conversion;
mod inspect;
mod planning;
mod procedure;
mod renewal;
mod results;
mod statements;
mod waiting;
mod wal;

pub use access::*;
pub use cached_pages::*;
pub use compat::file_of;
pub use conversion::*;
pub use inspect::*;
pub use procedure::*;
pub use renewal::*;
pub use results::*;
pub use statements::*;
pub use waiting::*;
pub use wal::*;
