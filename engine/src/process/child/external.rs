//! Turns a new child of the fork server into another program.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use crate::{
    Fault,
    process::wire::{Channel, CommandLine, Order},
};

/// If the program cannot be started, the server's first order is answered with the reason.
pub(super) fn become_program(line: CommandLine, [socket, output, files @ ..]: [OwnedFd; 4]) {
    // Files that came over a socket stay open in the new program.
    let numbers = [&socket].into_iter().chain(&files).map(|file| file.as_raw_fd().to_string());
    let mut command = Command::new(&line.program);
    command.args(line.arguments).args(numbers).envs(line.environment);
    let error = redirect_to(output).err().unwrap_or_else(|| command.exec());

    let (program, remedy) = (line.program.display(), line.remedy);
    let fault = Fault::other(format_args!("`{program}` cannot be started: {error}; {remedy}"));
    let mut channel = Channel::from(socket);
    if channel.next::<Order>().is_some() {
        let _ = channel.send(&Err::<(), _>(fault), &[]);
    }
}

fn redirect_to(output: OwnedFd) -> io::Result<()> {
    rustix::stdio::dup2_stdout(&output)?;
    Ok(rustix::stdio::dup2_stderr(&output)?)
}
