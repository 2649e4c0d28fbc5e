//! Each kind of file that configures a server, and the value of each setting.
#![no_main]

use std::{fs, sync::LazyLock};

use clap::Parser;
use jitney_config::{SETTINGS, ServeArgs, Setup};
use tempfile::TempDir;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: ServeArgs,
}

/// The same file is named by a different flag in each.
static COMMANDS: LazyLock<(TempDir, Vec<ServeArgs>)> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    fs::create_dir_all("1").unwrap();
    let flags = [
        "--config",
        "--model_config_file",
        "--batching_parameters_file",
        "--monitoring_config_file",
        "--api-keys-file",
    ];
    let lines = flags
        .map(|flag| vec!["", "--demo", flag, "config.pbtxt"])
        .into_iter()
        .chain([vec!["", "m=."], vec!["", "--demo"]]);
    (folder, lines.map(|line| Command::parse_from(line).args).collect())
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (commands, text) = (&COMMANDS.1, String::from_utf8_lossy(data));
    // Paths in the file are followed, and must stay in the fuzzer's own folder.
    if text.contains("..") || ["\"/", "'/", "\\"].iter().any(|sign| text.contains(sign)) {
        return;
    }
    fs::write("config.pbtxt", data).unwrap();
    commands.iter().for_each(|args| drop(Setup::read(args, |_| None, || 1).and_then(|it| it.resolve())));
    let variable = SETTINGS[data.len() % SETTINGS.len()].variable();
    let value = Some(text.trim()).filter(|_| !variable.ends_with("_FILE"));
    let variables = |name: &str| value.filter(|_| name == variable).map(Into::into);
    let _ = Setup::read(&commands[commands.len() - 1], variables, || 1).and_then(|it| it.resolve());
});
