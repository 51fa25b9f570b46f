//! What the catalogs say of a warm table and its indexes, whatever their kind.

pub mod definition;
pub mod format;
pub mod mode;
pub mod risk;
pub mod suspension;
