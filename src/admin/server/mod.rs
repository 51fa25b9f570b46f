//! The wrappers around the server that only the SQL functions need.

#![allow(unsafe_code, reason = "it calls the server")]

pub mod access;
pub mod cached_pages;
mod compat;
pub mod conversion;
pub mod inspect;
pub mod procedure;
pub mod results;
pub mod waiting;
