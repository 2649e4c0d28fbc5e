//! Errors, files, and values as they are typed and shown.

pub mod error;
pub mod files;
pub mod sizes;
pub mod text;
pub mod value;
