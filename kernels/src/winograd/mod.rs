//! Winograd's 3×3 convolution, on [blocked](crate::blocked) images.
//!
//! The output is cut into square tiles. The pixels that a tile reads are transformed into 16 or 36 *points*. For each
//! point, one matrix product mixes the channels of many tiles, and the results are transformed back. A 4×4 tile takes
//! 36 multiplications for each pair of channels, where the direct way takes 144.
//!
//! # Invariants
//! - A tile lies within one image, so no image affects another.
//! - An infinity or a NaN may spread over the tiles that read it, and ReLU never hides one that does.

mod plan;
mod run;
mod tile;
#[allow(unsafe_code)]
mod transforms;
mod weights;

pub use plan::{Convolution, Order, Plan};
pub use run::Multiply;
pub use tile::Tile;
pub use weights::transform_weights;
