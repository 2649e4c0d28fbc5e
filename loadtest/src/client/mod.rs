//! Carries requests to the server and replies back.
//!
//! # Invariants
//! - Each request in flight has a connection of its own, in gRPC too, so none waits behind another in here.
//! - Nothing is retried here. A request that fails is counted as failed.

mod endpoint;
mod failure;
mod fields;
mod grpc;
mod http1;
mod protocol;
mod sockets;
mod tls;
mod transport;

pub use endpoint::Endpoint;
pub use failure::{Cause, Failure, Outcome};
pub use http1::JSON;
pub use protocol::{Outputs, Payload, Protocol};
pub use sockets::Client;
pub use tls::Tls;
pub use transport::{Message, Reply, Transport};
