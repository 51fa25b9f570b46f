//! The wrappers around the server that only the SQL functions need.

#![allow(unsafe_code, reason = "it calls the server")]

mod access;
mod cached_pages;
mod compat;
mod conversion;
mod inspect;
mod procedure;
mod results;
mod waiting;

pub use access::*;
pub use cached_pages::*;
pub use conversion::*;
pub use inspect::*;
pub use procedure::*;
pub use results::*;
pub use waiting::*;
