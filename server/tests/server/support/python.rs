//! Python models, and an interpreter that has NumPy.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use super::{Folder, Server};

/// `JITNEY_PYTHON` chooses another. This one is made once, and kept with the build.
pub static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(python) = std::env::var_os("JITNEY_PYTHON") {
        return python.into();
    }
    let place = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let lock = File::create(place.join("python.lock")).unwrap();
    lock.lock().unwrap();
    let python = place.join("python/bin/python3");
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    if !succeeds(Command::new(&python).args(["-c", "import numpy"])) {
        assert!(succeeds(Command::new("python3").args(["-m", "venv", "--clear"]).arg(place.join("python"))));
        assert!(
            succeeds(Command::new(&python).args(["-m", "pip", "install", "numpy"])),
            "pip should get NumPy"
        );
    }
    python
});

/// Removes the indentation that the text has in a test.
pub fn dedent(text: &str) -> String {
    let indent = text.lines().nth(1).map_or(0, |line| line.len() - line.trim_start().len());
    let lines = text.lines().skip(1).map(|line| line.get(indent..).unwrap_or(""));
    lines.map(|line| format!("{line}\n")).collect()
}

/// A file that takes and gives one integer a row. `code` must define `predict`, and starts on line 5.
pub fn integers(code: &str) -> String {
    let head = "import os, sys, time\nimport numpy as np\nINPUTS = {'x': ('INT64', [-1, 1])}\n\
                OUTPUTS = {'y': ('INT64', [-1, 1])}\n";
    format!("{head}{}", dedent(code))
}

impl Folder {
    pub async fn serve_python(self, arguments: &str) -> Server {
        self.start(&format!("serve {arguments} --python {}", PYTHON.display())).await
    }

    pub async fn python_failure(&self, arguments: &str) -> String {
        self.failure(&format!("serve {arguments} --python {}", PYTHON.display())).await
    }

    /// Writes `repo/NAME`, whose `code` is the body of a `TritonPythonModel`.
    pub fn write_triton(&self, name: &str, config: &str, code: &str) {
        let body: String = dedent(code).lines().map(|line| format!("    {line}\n")).collect();
        let head = "import asyncio, json, os\nimport numpy as np\nimport triton_python_backend_utils as pb\n\
                    def x_of(request): return pb.get_input_tensor_by_name(request, 'x').as_numpy()\n\
                    def reply(y): return pb.InferenceResponse([pb.Tensor('y', y)])\n\
                    class TritonPythonModel:\n";
        self.write(&format!("repo/{name}/1/model.py"), format!("{head}{body}"));
        if !config.is_empty() {
            self.write(&format!("repo/{name}/config.pbtxt"), config);
        }
    }
}

/// For a Triton model that takes and gives one integer a row.
pub const TRITON_INTEGERS: &str = r#"backend: "python" max_batch_size: 4
    input { name: "x" data_type: TYPE_INT64 dims: 1 }
    output { name: "y" data_type: TYPE_INT64 dims: 1 }
"#;

impl Server {
    /// Serves `source` as the model `m`.
    pub async fn python(source: &str, flags: &str) -> Self {
        let folder = Folder::empty();
        folder.write("m.py", source);
        folder.serve_python(&format!("m.py {flags}")).await
    }

    /// The `y` that a model of integers gives for `x`, or else the status and the error.
    pub async fn y(&self, model: &str, x: i64) -> Result<i64, String> {
        let reply = self.infer(model, &format!("x INT64 [[{x}]]")).await;
        let json = reply.json();
        let failure = || format!("{} {}", reply.status.as_u16(), json["error"].as_str().unwrap());
        json["outputs"][0]["data"][0].as_i64().ok_or_else(failure)
    }
}
