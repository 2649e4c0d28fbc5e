//! `jitney loadtest`: sends load to an inference server, and reports what its callers would have seen.
//!
//! This crate is internal to Jitney. It speaks the public protocols and knows nothing of the server's inside.
//!
//! `workload` prepares the requests, `load` decides when each is sent and records its outcome, `client`
//! carries it, and `report` shows the `results`.

mod args;
mod base;
mod client;
mod load;
mod measure;
mod report;
mod results;
mod workload;

use std::{
    io::{self, Write},
    process::ExitCode,
};

pub use args::Args;
pub use base::error::Error;
use base::files;
use report::INTERRUPTED;
use results::Results;

/// Runs the load test, prints its report and writes the files that were asked for.
pub fn run(args: Args) -> Result<ExitCode, Error> {
    // Problems with files are reported before the test, not after it.
    let mut all = args.compare.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>, _>>()?;
    args.json.iter().chain(&args.html).try_for_each(|path| files::check_writable(path))?;
    let inputs = || args.inputs.iter().chain(&args.ca_certificate);
    files::check_not_among(&args.json, inputs())?;
    files::check_not_among(&args.html, inputs().chain(&args.json).chain(&args.compare))?;

    let mut code = ExitCode::SUCCESS;
    let mut text: String = all.iter().map(report::terminal).collect();
    if let Some(endpoint) = &args.url {
        let Some(mut results) = measure::measure(&args, endpoint)? else { return Ok(INTERRUPTED.into()) };
        let verdict = report::verdict(&results, args.max_p99, args.max_error_rate);
        code = verdict.exit_code.into();
        results.verdict = Some(verdict);
        text += &report::terminal(&results);
        all.push(results);
    }

    // The files are written even if standard output is a closed pipe.
    let _ = io::stdout().write_all(text.as_bytes());
    if let (Some(path), Some(results)) = (&args.json, all.last()) {
        files::write(path, &results.to_json())?;
    }
    if let Some(path) = &args.html {
        files::write(path, &report::html(&all))?;
    }
    Ok(code)
}
