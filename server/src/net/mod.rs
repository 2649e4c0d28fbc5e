//! Sockets, connections, and the checks that every request passes before its route.

pub mod connection;
pub mod gate;
pub mod listener;
