//! What the catalogs say of a warm table and its indexes.

pub mod format;
