//! `jitney export`: from a repository that has only safetensors to a folder that serves.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Error;
use clap::builder::BoolishValueParser;
use jitney_config::{HubModel, Source};
use jitney_models::{Original, runtime::cache_folder};
use jitney_python::{Exporter, interpreter};

#[derive(clap::Args)]
pub struct Args {
    /// hf:owner/repo, or hf:owner/repo@revision
    #[arg(value_parser = parse_model)]
    model: HubModel,
    /// The interpreter to set the exporter up from [default: that of the environment that holds jitney, else python3]
    #[arg(long, env = "JITNEY_PYTHON", value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Download nothing: use only an exporter and files that are already here
    #[arg(long, env = "JITNEY_OFFLINE", value_parser = BoolishValueParser::new())]
    offline: bool,
}

/// Only the folder goes to standard output, so that a script can copy it.
pub fn run(args: Args) -> anyhow::Result<()> {
    let original = Original::find(&args.model, args.offline).map_err(Error::msg)?;
    if !original.is_exported() {
        let files = Vec::from_iter(original.fetch().map_err(Error::msg)?);
        let exporter = Exporter::lock(&cache_folder().map_err(Error::msg)?)?;
        // The export that held the lock may have been of the same commit.
        if !original.is_exported() {
            exporter.set_up(&interpreter(args.python.as_deref()), original.is_offline())?;
            exporter.export(&files, &original.export)?;
        }
    }
    let folder = original.export.clone();
    original.adopt();
    writeln!(io::stdout(), "{}", folder.display())?;
    writeln!(io::stderr(), "Serve it with `jitney serve {}`.", Source::Hub(args.model))?;
    Ok(())
}

fn parse_model(text: &str) -> Result<HubModel, &'static str> {
    let (_, rest) = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("hf")).unzip();
    rest.and_then(HubModel::parse)
        .filter(|model| model.file.is_none())
        .ok_or("write hf:owner/repo[@revision]")
}
