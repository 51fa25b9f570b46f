//! What the catalogs say of a warm table and its indexes, whatever their kind.

mod definition;
mod format;
mod mode;
pub mod risk;
pub mod suspension;

pub use definition::*;
pub use format::*;
pub use mode::*;
