//! Starts and stops the binary.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

/// Turns a hang into a failure. The first start may have to download the runtime.
const PATIENCE: Duration = Duration::from_secs(300);
const LOG: &str = "server.log";

/// A temporary folder of models, which is the binary's working directory.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with_models(models: &[(&str, impl AsRef<str>)]) -> Self {
        let folder = Self::empty();
        for (name, text) in models {
            folder.write(&format!("{name}.onnx"), super::onnx::compile(text.as_ref()));
        }
        folder
    }

    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Makes a shared library of C `source`.
    pub fn compile_library(&self, name: &str, source: &str) {
        let files = [self.path(name), self.write(&format!("{name}.c"), source)];
        let compiled = std::process::Command::new("cc").args(["-shared", "-fPIC", "-o"]).args(files).status();
        assert!(compiled.unwrap().success());
    }

    pub async fn cpu_runtime(&self) -> PathBuf {
        let installed =
            String::from_utf8(self.jitney("runtime install").output().await.unwrap().stdout).unwrap();
        installed.split_once(" is at ").unwrap().1.rsplit_once(" (").unwrap().0.into()
    }

    pub fn jitney(&self, arguments: &str) -> Command {
        let binary = std::env::var_os("JITNEY").unwrap_or(env!("CARGO_BIN_EXE_jitney").into());
        self.command(Path::new(&binary), arguments)
    }

    /// Leading `NAME=value` words in capitals are variables.
    pub fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        let mut words = arguments.split_whitespace().peekable();
        command.env("JITNEY_LISTEN_PORT", "0");
        while let Some(word) = words.next_if(|word| word.starts_with(char::is_uppercase)) {
            let (name, value) = word.split_once('=').unwrap();
            command.env(name, value.replace("$PWD", self.0.path().to_str().unwrap()));
        }
        command.args(words).current_dir(self.0.path()).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// The message of a command that must exit with 1, which neither a panic nor a crash does.
    pub async fn failure(&self, arguments: &str) -> String {
        let output =
            timeout(PATIENCE, self.jitney(arguments).output()).await.expect("it should exit").unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(1), "{arguments}: {message}");
        message
    }

    /// Runs the command, and waits until it is ready.
    pub async fn start(self, arguments: &str) -> Server {
        let command = self.jitney(arguments);
        self.start_command(command).await
    }

    /// Runs the command, and waits only until its port is open.
    pub async fn listen(self, arguments: &str) -> Server {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = self.jitney(&format!("JITNEY_LISTEN_PORT={} {arguments}", address.port()));
        let child = command.stderr(fs::File::create(self.path(LOG)).unwrap()).spawn().unwrap();
        super::eventually(true, async || std::net::TcpStream::connect(address).is_ok()).await;
        Server { url: format!("http://{address}"), banner: String::new(), child, folder: self }
    }

    pub async fn start_command(self, mut command: Command) -> Server {
        let mut child = command.stderr(fs::File::create(self.path(LOG)).unwrap()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut banner = String::new();
        timeout(PATIENCE, stdout.read_line(&mut banner)).await.expect("it should start").unwrap();
        // The lines come in one write, so the rest are here already.
        let rest = stdout.buffer().len() as u64;
        stdout.take(rest).read_to_string(&mut banner).await.unwrap();
        let url = banner.split_whitespace().find(|word| word.contains("://"));
        let url = url.unwrap_or_else(|| panic!("it should start: {:?}", fs::read_to_string(self.path(LOG))));
        Server { url: url.to_owned(), banner, child, folder: self }
    }
}

pub struct Server {
    pub url: String,
    pub banner: String,
    child: Child,
    pub folder: Folder,
}

impl Server {
    pub async fn start(models: &[(&str, impl AsRef<str>)], flags: &str) -> Self {
        let files: Vec<_> = models.iter().map(|(name, _)| format!("{name}.onnx")).collect();
        Folder::with_models(models).start(&format!("serve {} {flags}", files.join(" "))).await
    }

    pub fn address(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path(LOG)).unwrap()
    }

    pub fn process_id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process_id());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    pub async fn exit_status(mut self) -> ExitStatus {
        timeout(PATIENCE, self.child.wait()).await.expect("it should exit").unwrap()
    }

    /// The sum of the series of `jitney_NAME` whose labels include each `label=value` that follows the name.
    pub async fn metric(&self, query: &str) -> f64 {
        let mut words = query.split(' ');
        let name = format!("jitney_{}", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| format!("{}\"", label.replacen('=', "=\"", 1))).collect();
        let text = self.get("/metrics").await.text();
        let series = text.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(&name) && labels.iter().all(|label| line.contains(label))
        });
        let values: Vec<f64> = series.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect();
        assert!(!values.is_empty(), "no series matches {query}");
        values.iter().sum()
    }

    pub async fn wait_for(&self, query: &str, expected: f64) {
        let polling = async {
            while self.metric(query).await != expected {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(Duration::from_secs(60), polling)
            .await
            .unwrap_or_else(|_| panic!("{query} never reached {expected}"));
    }
}
