//! Small models to join, and a server for them.

use super::{Folder, Server};

/// `to = factor × from`.
pub fn scale(from: &str, factor: i64, to: &str) -> String {
    format!(
        "input {from} INT64[N,1]\n const k INT64 {factor}\n {to} = Mul({from}, k)\n output {to} INT64[N,1]"
    )
}

pub const ADD: &str = "input a INT64[N,1]\n input b INT64[N,1]\n sum = Add(a, b)\n output sum INT64[N,1]";

impl Folder {
    /// Writes `p.toml`: the `toml`, and then a section for each model, which is a name, a graph and its settings.
    pub fn with_pipelines(models: &[(&str, impl AsRef<str>, &str)], toml: &str) -> Self {
        let folder = Self::with_models(&Vec::from_iter(models.iter().map(|(name, text, _)| (*name, text))));
        let sections = models
            .iter()
            .map(|(name, _, settings)| format!("[models.{name}]\npath = '{name}.onnx'\n{settings}\n"));
        folder.write("p.toml", format!("{toml}\n{}", sections.collect::<String>()));
        folder
    }
}

impl Server {
    pub async fn with_pipelines(models: &[(&str, impl AsRef<str>, &str)], toml: &str, flags: &str) -> Self {
        Folder::with_pipelines(models, toml).start(&format!("serve --config p.toml {flags}")).await
    }
}
