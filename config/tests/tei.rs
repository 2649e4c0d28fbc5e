//! TEI's command lines, and the origins of web pages.

use clap::Parser;
use jitney_config::{Config, Pooling, ServeArgs, Setup};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: ServeArgs,
}

/// Leading words in capitals are variables, and `~` stands for a space.
fn load(line: &str) -> Result<Config, String> {
    let (variables, words): (Vec<_>, Vec<_>) =
        line.split(' ').partition(|word| word.starts_with(char::is_uppercase));
    let variable = |name: &str| {
        variables.iter().find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    let words = ["serve"].into_iter().chain(words).map(|word| word.replace('~', " "));
    let command = Command::try_parse_from(words).map_err(|error| error.to_string())?;
    Setup::read(&command.args, variable, || 0)
        .and_then(|setup| setup.resolve())
        .map_err(|error| error.to_string())
}

#[test]
fn a_command_line_of_teis_keeps_its_meaning() {
    let config = load(
        "--model-id a/b --revision refs/pr/2 --served-model-name c --hostname 0.0.0.0 -p 80 --prometheus-port 9000 \
         --pooling last-token --max-batch-requests 4 --max-batch-tokens 512 --max-client-batch-size 32 \
         --payload-limit 2000000 --auto-truncate false --json-output --default-prompt query:~ --dtype float16 \
         --cors-allow-origin http://a --cors-allow-origin http://b",
    );
    let Config { server, pools, warnings, .. } = config.unwrap();
    let (queue, limits) = (&pools[0].queues[0], server.limits);
    assert_eq!((&*queue.source.to_string(), &*queue.model_names[0]), ("hf:a/b@refs/pr/2", "c"));
    assert_eq!((&*server.host, server.port, server.metrics_port), ("0.0.0.0", 80, Some(9000)));
    assert_eq!((limits.max_texts, limits.max_request_size, server.logs_json), (32, 2_000_000, true));
    assert_eq!(server.cors_origins, ["http://a", "http://b"]);
    assert_eq!((queue.settings.max_batch_size, queue.text.truncate), (Some(4), false));
    assert_eq!(
        (queue.text.pooling, queue.text.default_prompt.as_deref()),
        (Some(Pooling::LastToken), Some("query: "))
    );
    assert_eq!(warnings, ["--dtype has no effect in Jitney"]);

    for line in [
        "--model-id a/b",
        "--model-id a/b --served-model-name a/b",
        "API_KEY=k JITNEY_API_KEY=k --model-id a/b",
        "API_KEY=k POOLING=cls hf:a/b",
    ] {
        assert_eq!(load(line).unwrap().pools[0].queues[0].model_names, ["b"], "{line}");
    }
}

#[test]
fn what_would_change_an_answer_or_open_the_server_is_refused() {
    let cases = [
        ("--model-id a/b --api-key secret", "set JITNEY_API_KEY"),
        ("API_KEY=secret --model-id a/b", "set JITNEY_API_KEY"),
        ("--model-id a/b --hf-token secret", "set HF_TOKEN"),
        ("--model-id a/b --dense-path 2_Dense", "must be in the ONNX file"),
        ("--model-id a/b --pooling splade", "`pooling` must be"),
        ("DEFAULT_PROMPT=x --model-id a/b", "give --default-prompt"),
        ("--model-id bert-base-uncased", "as owner/bert-base-uncased"),
        ("hf:a/b --revision 1", "--model-id"),
    ];
    for (line, expected) in cases {
        let message = load(line).unwrap_err();
        assert!(message.contains(expected) && !message.contains("secret"), "{line}: {message}");
    }
}

#[test]
fn origins_take_the_form_that_browsers_send() {
    let origins =
        |text| load(&format!("--demo --cors-origins {text}")).map(|it| it.server.cors_origins.join(" "));
    let cases = [
        ("*", "*"),
        ("https://Example.COM/,~http://localhost:3000", "https://example.com http://localhost:3000"),
        (
            "https://a:443 --cors-origins http://[::1]:80,http://a:8080",
            "https://a http://[::1] http://a:8080",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(origins(text).as_deref(), Ok(expected));
    }
    for text in ["example.com", "https://example.com/app", "https://*.example.com", "null", "http://"] {
        assert!(origins(text).unwrap_err().contains("origins with no path"), "{text}");
    }
}
