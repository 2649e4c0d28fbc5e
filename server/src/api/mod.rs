//! The routes. Each handler decodes a request, makes one call and encodes the reply.

pub mod compression;
mod cors;
pub mod grpc;
mod paced_body;
pub mod rest;
pub mod routes;
pub mod status;
