//! What the catalogs say of a warm table and its indexes, whatever their kind.

#![deny(unsafe_code)]

pub mod definition;
pub mod format;
pub mod risk;
pub mod suspension;
