//! Sockets, connections, and the checks that every request passes before its route.

mod connection;
pub mod gate;
mod http2_frames;
pub mod listener;
mod repoll;
mod stream;
mod table;
mod watchdog;
