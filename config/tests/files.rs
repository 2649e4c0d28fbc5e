//! Files that are named, or typed, nearly right.

use std::fs;

use clap::Parser;
use jitney_config::{ServeArgs, Setup};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: ServeArgs,
}

/// What is wrong with a repository that has the model `m` and these files. `DIR` in `flags` is where they are.
fn problems(files: &[(&str, &str)], flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("repo/m/1/model.onnx", "")].iter().chain(files) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let line = format!("serve DIR/repo {flags}");
    let words = line.split_whitespace().map(|word| word.replace("DIR", folder.path().to_str().unwrap()));
    match Setup::read(&Command::parse_from(words).args, |_| None, || 0).and_then(|setup| setup.resolve()) {
        Ok(config) => config.broken.iter().map(|model| model.error.to_string()).collect(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_file_that_was_meant_as_the_config_fails_its_model() {
    // Whether it fails the model alone, and beside a real config.pbtxt.
    let cases = [
        ("config.PBTXT", true, true),
        ("Config.pbtxt", true, true),
        ("config.pbtxt.txt", true, true),
        ("config.pbtxt ", true, true),
        ("config.pbtx", true, false),
        ("confg.pbtxt", true, false),
        ("config.txt", true, false),
        ("config.textproto", true, false),
        ("config (1).pbtxt", true, false),
        ("config_gpu.pbtxt", true, false),
        ("1/config.pbtxt", true, false),
        ("config.pbtxt.bak", false, false),
        ("config.pbtxt~", false, false),
        ("config.old.pbtxt", false, false),
        (".config.pbtxt.swp", false, false),
        ("config.json", false, false),
        ("label_map.pbtxt", false, false),
    ];
    for (name, alone, beside) in cases {
        let path = format!("repo/m/{name}");
        let files = [(&*path, "max_batch_size: 4"), ("repo/m/config.pbtxt", "max_batch_size: 8")];
        for (files, fails) in [(&files[..1], alone), (&files[..], beside)] {
            let problem = problems(files, "");
            assert!(if fails { problem.contains(&path) } else { problem.is_empty() }, "{files:?}: {problem}");
        }
    }
}

#[test]
fn a_character_that_only_looks_like_ascii_is_named() {
    const TRITON: &str = "repo/m/config.pbtxt";
    let cases = [
        (TRITON, "", "max_batch_size: 8\nname: “m”", "a curly quote (U+201C)"),
        (TRITON, "", "name: \"m”\nmax_batch_size: 8", "a curly quote (U+201D)"),
        (TRITON, "", "max_batch_size:\u{a0}8", "a no-break space (U+00A0)"),
        (TRITON, "", "input { dims: [–1] }", "a typographic dash (U+2013)"),
        (TRITON, "", "max_batch_size：8", "a full-width character (U+FF1A)"),
        ("f", "--config DIR/f", "[server]\nhost = ‘::1’", "a curly quote (U+2018)"),
        ("f", "--config DIR/f", "[server]\nport\u{a0}= 1", "a no-break space (U+00A0)"),
        ("f", "--config DIR/f", "[server]\nport = '1\u{200b}'", "an invisible character (U+200B)"),
        ("f", "--model_config_file=DIR/f", "model_config_list {\u{3000}}", "an unusual space (U+3000)"),
        ("f", "--api-keys-file DIR/f", "“secret”", "a curly quote (U+201C)"),
    ];
    for (name, flags, text, expected) in cases {
        let problem = problems(&[(name, text)], flags);
        assert!(problem.contains(expected), "{text}: {problem}");
    }
    assert!(!problems(&[(TRITON, "oops: 1 # “quoted”")], "").contains("U+"));
}
