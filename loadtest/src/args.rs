//! The command line.

use std::{path::PathBuf, time::Duration};

use http::{HeaderName, HeaderValue};

use crate::{
    base::{sizes::Sizes, value},
    client::{Endpoint, Protocol},
    results::Arrivals,
};

const LOAD: &str = "Load";
const INPUTS: &str = "Inputs";
const CHECKS: &str = "Checks";
const REPORTS: &str = "Reports";
const GENERATOR: &str = "Generator";

/// Measure an inference server's throughput and latency
#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    /// The server, such as http://127.0.0.1:8000; with --protocol raw, the whole URL to post to
    #[arg(required_unless_present = "compare")]
    pub(crate) url: Option<Endpoint>,
    /// The model to call; repeat it to mix traffic [default: the server's only model]
    #[arg(short, long = "model", value_name = "NAME")]
    pub(crate) models: Vec<String>,
    /// How to call it
    #[arg(short, long, value_enum, default_value_t)]
    pub(crate) protocol: Protocol,
    /// A header for every request, such as "Authorization: Bearer KEY"
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = value::header)]
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    /// A PEM file of the authorities to trust for https://, or of a self-signed certificate [default: the system's]
    #[arg(long, alias = "cacert", value_name = "FILE")]
    pub(crate) ca_certificate: Option<PathBuf>,

    /// Callers that each wait for a reply before sending again; a list runs each in turn [default: 32]
    #[arg(short, long, help_heading = LOAD, value_name = "C", value_delimiter = ',')]
    #[arg(value_parser = value::count(100_000), conflicts_with_all = ["rate", "sweep", "arrivals"])]
    pub(crate) concurrency: Vec<usize>,
    /// Requests per second, sent on schedule however slow the server is; a list runs each in turn
    #[arg(short, long, help_heading = LOAD, value_name = "R", value_delimiter = ',')]
    #[arg(value_parser = value::rate, group = "open_loop")]
    pub(crate) rate: Vec<f64>,
    /// Find the highest rate that keeps p99 under the latency target
    #[arg(long, help_heading = LOAD, group = "open_loop")]
    pub(crate) sweep: bool,
    /// The p99 that a sweep must stay under
    #[arg(long, help_heading = LOAD, value_name = "TIME", default_value = "100ms", requires = "sweep")]
    #[arg(value_parser = value::positive_duration, conflicts_with_all = ["rate", "concurrency"])]
    pub(crate) latency_target: Duration,
    /// How requests are spaced, with --rate or --sweep
    #[arg(long, help_heading = LOAD, value_enum, default_value_t, requires = "open_loop")]
    pub(crate) arrivals: Arrivals,
    /// How long to measure each load level
    #[arg(short, long, help_heading = LOAD, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = value::positive_duration)]
    pub(crate) duration: Duration,
    /// Load that is sent before each level and not measured
    #[arg(long, help_heading = LOAD, value_name = "TIME", default_value = "1s", value_parser = value::duration)]
    pub(crate) warmup: Duration,
    /// When to give up on a request
    #[arg(long, help_heading = LOAD, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = value::positive_duration)]
    pub(crate) timeout: Duration,
    /// The same seed gives the same inputs and the same schedule
    #[arg(long, help_heading = LOAD, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,

    /// Rows, texts or records per request: 4, 1,2,8, 1..16 or lognormal:MEDIAN,SIGMA,MIN..MAX [default: 1]
    #[arg(long, help_heading = INPUTS, value_name = "SIZES")]
    pub(crate) rows: Option<Sizes>,
    /// The size of free dimensions after the first, a text's words or a picture's width, written like --rows [default: 32, for tokens only]
    #[arg(long, help_heading = INPUTS, value_name = "SIZES")]
    pub(crate) length: Option<Sizes>,
    /// One input's whole shape, such as pixel_values=1,3,224,224
    #[arg(long = "shape", help_heading = INPUTS, value_name = "NAME=DIMS", value_parser = value::shape)]
    pub(crate) shapes: Vec<(String, Vec<usize>)>,
    /// How many different requests to make up for each model
    #[arg(long, help_heading = INPUTS, value_name = "N", default_value = "256")]
    #[arg(value_parser = value::count(100_000))]
    pub(crate) distinct: usize,
    /// Real requests in place of made-up ones, as bodies, texts or records on lines, or as a picture or a folder of them; give one, or one for each --model
    #[arg(short, long = "input", help_heading = INPUTS, value_name = "FILE")]
    #[arg(conflicts_with_all = ["length", "shapes", "distinct"])]
    pub(crate) inputs: Vec<PathBuf>,

    /// Send each distinct request alone first, then check every reply under load against that answer
    #[arg(long, help_heading = CHECKS, requires = "url")]
    pub(crate) verify: bool,
    /// How far a float may be off, as a share of its output's largest value [default: 0.1%, 16-bit: 2%]
    #[arg(long, help_heading = CHECKS, value_name = "SHARE", requires = "verify", value_parser = value::share)]
    pub(crate) tolerance: Option<f64>,
    /// A key in JSON replies whose value may differ each time, such as id; repeat it for several
    #[arg(long = "ignore", help_heading = CHECKS, value_name = "KEY", requires = "verify")]
    pub(crate) ignored: Vec<String>,
    /// Exit with 3 if p99 is above this at any level
    #[arg(long, help_heading = CHECKS, value_name = "TIME", requires = "url", conflicts_with = "sweep")]
    #[arg(value_parser = value::positive_duration)]
    pub(crate) max_p99: Option<Duration>,
    /// Exit with 3 if more requests than this get no good answer; in a sweep, what a rate may lose (0.1%)
    #[arg(long, help_heading = CHECKS, value_name = "SHARE", requires = "url", value_parser = value::share)]
    pub(crate) max_error_rate: Option<f64>,

    /// Write the results as JSON
    #[arg(long, help_heading = REPORTS, value_name = "FILE", requires = "url")]
    pub(crate) json: Option<PathBuf>,
    /// Write a self-contained page with charts
    #[arg(long, help_heading = REPORTS, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Earlier --json results to show beside this one; without a URL, no load is sent
    #[arg(long, help_heading = REPORTS, value_name = "FILE", num_args = 1..)]
    pub(crate) compare: Vec<PathBuf>,
    /// What reports call this result [default: the model and the server]
    #[arg(long, help_heading = REPORTS, value_name = "TEXT")]
    pub(crate) label: Option<String>,

    /// Most requests in flight at a fixed rate; later ones wait their turn with the clock running
    #[arg(long, help_heading = GENERATOR, value_name = "N", default_value = "10k")]
    #[arg(value_parser = value::count(100_000))]
    pub(crate) max_connections: usize,
    /// Threads that send requests
    #[arg(long, help_heading = GENERATOR, value_name = "N", default_value = "1", value_parser = value::count(256))]
    pub(crate) threads: usize,
}
