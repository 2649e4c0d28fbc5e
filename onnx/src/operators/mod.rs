//! The custom operators that rewritten graphs use. Their loops are in [`jitney_kernels`].
//!
//! # Invariants
//! - They check every attribute and shape, since any graph can name them.
//! - They keep nothing between runs, so any number of threads may run one. Weights arrive as inputs.
//! - They use the session's threads and its allocator, and have none of their own.

mod arguments;
#[allow(unsafe_code)]
mod c_api;
mod definition;
mod int8;
mod layout;
#[cfg(test)]
mod tests;
mod winograd;

use definition::Registered;
pub(crate) use definition::{BLOCKED_DOMAIN, DOMAIN};
pub(crate) use int8::{QUANTISE_ROWS, RESCALE};
pub(crate) use layout::{FROM_BLOCKS, TO_BLOCKS};
use ort::{Result, operator::OperatorDomain};
pub(crate) use winograd::WINOGRAD_CONV;

/// `threads` is the number that the session gives each run.
pub(crate) fn domain(threads: usize) -> Result<OperatorDomain> {
    let mut domain = OperatorDomain::new(DOMAIN)?;
    for definition in [&TO_BLOCKS, &FROM_BLOCKS, &WINOGRAD_CONV, &QUANTISE_ROWS, &RESCALE] {
        domain = domain.add(Registered { definition, threads: threads.max(1) })?;
    }
    Ok(domain)
}
