//! The wrappers around the server that only the SQL functions need.

#![allow(unsafe_code, reason = "it calls the server")]

pub mod cached_pages;
pub mod conversion;
pub mod procedure;
pub mod results;
pub mod waiting;
