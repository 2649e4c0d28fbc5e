//! A model's process that is another program, such as an interpreter.

use std::{ffi::OsString, os::fd::OwnedFd};

use crate::Peers;

/// It speaks the same messages as a model's process that is forked.
pub struct External {
    pub program: OsString,
    /// What to do if the program cannot be started.
    pub remedy: &'static str,
    /// The numbers of its socket and of the `files` follow these.
    pub arguments: Vec<String>,
    /// It inherits the server's other variables.
    pub environment: Vec<(String, String)>,
    /// Its standard output and standard error.
    pub output: OwnedFd,
    pub files: [OwnedFd; 2],
    /// Waits until what has been written to `output` is in the log.
    pub flush_output: Box<dyn Fn() + Send + Sync>,
    pub peers: Box<dyn Peers>,
}
