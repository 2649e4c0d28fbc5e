//! The `jitney` command: a batching inference server for ONNX and Python models.
//!
//! Each folder uses only those before it: `base`, `telemetry`, `state`, `call`, `api`, `net`, `lifecycle`, `cli`.

mod api;
mod base;
mod call;
mod cli;
mod lifecycle;
mod net;
mod state;
mod telemetry;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use jitney_models::runtime::{self, Build, Runtime};

use crate::{
    cli::{export, inspect, serve},
    telemetry::logging,
};

#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A batching inference server for ONNX and Python models.
#[derive(Parser)]
#[command(name = "jitney", version, max_term_width = 110)]
enum Command {
    /// Serve models over REST and gRPC
    #[command(after_help = "Each setting is also a variable, such as JITNEY_MAX_BATCH_SIZE. \
                            The port's is JITNEY_LISTEN_PORT.")]
    Serve(serve::Args),
    /// Show a model's signature, whether it is batched and why, and the settings that `serve` would choose
    Inspect(inspect::Args),
    /// Turn a hub model that has only safetensors into a folder that serves, and print where it is
    Export(export::Args),
    /// Send load to a server, and report what its callers would see
    Loadtest(Box<jitney_loadtest::Args>),
    /// Print the script that completes `jitney`'s commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Show which ONNX Runtime is in use, and what a GPU would still need
    Runtime {
        #[command(subcommand)]
        action: Option<RuntimeAction>,
    },
    /// The server starts this, to run its models in
    #[command(name = runtime::SERVE_MODELS, hide = true)]
    ServeModels { library: PathBuf, folder: Option<PathBuf> },
}

#[derive(Subcommand)]
enum RuntimeAction {
    /// Download ONNX Runtime into the user's cache, through pip
    Install {
        /// The CUDA build, which also runs on the CPU
        #[arg(long)]
        gpu: bool,
    },
}

fn main() -> ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: this is the first thing that the process does, so no other thread reads the environment.
    unsafe {
        std::env::set_var(runtime::TELEMETRY_OPT_OUT, "1");
    }
    run(Command::parse()).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error}");
        // A load may still be running.
        lifecycle::shutdown::exit(1)
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The server starts its own, once it has read which format it is to have.
    if !matches!(command, Command::Serve(_) | Command::ServeModels { .. }) {
        logging::start(false);
    }
    // Each model's processes take a few open files, and so does each connection.
    rlimit::increase_nofile_limit(u64::MAX)?;
    match command {
        Command::Serve(args) => serve::run(args)?,
        Command::Inspect(args) => inspect::run(&args)?,
        Command::Export(args) => export::run(args)?,
        Command::Loadtest(args) => return Ok(jitney_loadtest::run(*args)?),
        Command::Completions { shell } => {
            // Into memory first, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "jitney", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::ServeModels { library, folder } => jitney_models::serve_models(&library, folder.as_deref())?,
        Command::Runtime { action: None } => write!(io::stdout(), "{}", Runtime::report()?)?,
        Command::Runtime { action: Some(RuntimeAction::Install { gpu }) } => {
            let library = runtime::install(if gpu { Build::Cuda } else { Build::Cpu })?;
            writeln!(io::stdout(), "ONNX Runtime {} is at {library}", runtime::PINNED_VERSION)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
