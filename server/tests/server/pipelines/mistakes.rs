//! What is wrong with a pipeline is found at load, and said with its line.

use crate::support::{pipelines::*, *};

#[tokio::test]
async fn a_mistake_in_the_file_stops_start_up() {
    let cases = [
        ("steps = []", "`steps` must list one or more models"),
        ("steps = 'a, b'", "`steps` must list one or more models"),
        ("steps = [3]", "a step must name a model"),
        ("steps = [{ model = 'a', output = { y = 'z' } }]", "a step has no `output`"),
        ("steps = [{ model = 'a', outputs = ['y'] }]", "a table from the model's names to the pipeline's"),
        ("steps = [{ model = 'a', version = -1 }]", "must be a version's number or label"),
        ("outputs = 'y'\nsteps = ['a']", "`outputs` must list one or more tensors"),
        ("max_batch_size = 4\nsteps = ['a']", "give `max_batch_size` to its steps' own models"),
        ("path = 'a.onnx'\nsteps = ['a']", "give `path` to its steps' own models"),
        (
            "steps = [{ model = 'a', outputs = { y = '' } }]",
            "a table from the model's names to the pipeline's",
        ),
        ("inputs = ['x']\nsteps = ['a']", "put `inputs` in its step"),
        ("step = ['a']", "did you mean `steps`?"),
        ("outputs = ['y']\npath = 'a.onnx'", "`outputs` belongs beside a pipeline's `steps`"),
    ];
    for (section, expected) in cases {
        let folder = Folder::empty();
        folder.write("p.toml", format!("[models.p]\r\n{section}\r\n"));
        let message = folder.failure("serve --config p.toml").await;
        assert_contains(&message, "p.toml, line 2: ");
        assert_contains(&message, expected);
    }
}

#[tokio::test]
async fn steps_that_do_not_fit_are_named_with_their_tensors() {
    let many = format!("steps = {:?}", ["xy"; 65]);
    let cases = [
        ("steps = ['xy', 'typo']", "step 2 (`typo`) names no model of this server, which has `floats`, "),
        (
            "steps = [{ model = 'xy', version = 2 }]",
            "asks for version 2, but its `version_policy` serves [1]",
        ),
        (
            "steps = [{ model = 'xy', inputs = { mine = 'x' } }]",
            "unknown input `mine`; the model's inputs are `x`",
        ),
        ("steps = [{ model = 'xy', outputs = { z = 'y' } }]", "unknown output `z`"),
        (
            "steps = ['xy', 'floats']",
            "step 2 (`floats`) takes `y` (FP32 [-1, 1]), but step 1 (`xy`) gives `y` (INT64 [-1, 1])",
        ),
        ("steps = ['xy', 'wide']", "takes `y` (INT64 [-1, 3]), but step 1 (`xy`) gives `y` (INT64 [-1, 1])"),
        ("steps = ['floats', 'wide']", "but step 1 (`floats`) takes `y` (FP32 [-1, 1]) from the caller"),
        ("steps = ['xy', 'xy']\noutputs = ['y']", "step 2 (`xy`) makes `y`, and so does step 1 (`xy`)"),
        (
            "steps = ['xy', 'yx']",
            "step 1 (`xy`) takes `x` from step 2 (`yx`), which takes `y` from step 1 (`xy`), so",
        ),
        ("steps = [{ model = 'xy', outputs = { y = 'x' } }]", "takes `x` from itself"),
        ("steps = ['xy']\noutputs = ['z']", "no step makes the output `z`; they make `y`"),
        ("steps = ['xy']\noutputs = ['y', 'y']", "output `y` is listed twice"),
        (
            "steps = ['xy', { model = 'yx', outputs = { x = 'z' } }]\noutputs = ['y']",
            "step 2 (`yx`) makes nothing that",
        ),
        ("steps = ['p13']", "step 1 (`p13`) is this pipeline"),
        ("steps = ['xy', 'p15']", "step 2 (`p15`) has the step `p14`, which is this pipeline"),
        ("steps = ['p14']", "step 1 (`p14`) has the step `p15`, which is this pipeline"),
        ("steps = ['p11']", "step 1 (`p11`) does not serve: "),
        (&many, "it has 65 steps"),
        (
            "steps = [{ model = 'xy', version = 'new' }]",
            "asks for the label `new`, but its `version_labels` has []",
        ),
    ];
    let models = [
        ("xy", scale("x", 2, "y"), ""),
        ("yx", scale("y", 2, "x"), ""),
        ("floats", scale("y", 2, "f").replace("INT64", "FP32"), ""),
        ("wide", scale("y", 2, "w").replace("N,1", "N,3"), ""),
    ];
    let server = Server::with_pipelines(&models, "", "").await;
    let sections =
        cases.iter().enumerate().map(|(at, (section, _))| format!("[models.p{at:02}]\n{section}\n"));
    let models = std::fs::read_to_string(server.folder.path("p.toml")).unwrap();
    server.folder.write("p.toml", sections.collect::<String>() + &models);
    server.signal("HUP").await;
    server.wait_for_log("in pipeline `p17`").await;
    for (at, (_, expected)) in cases.iter().enumerate() {
        let name = format!("p{at:02}");
        eventually(503, async || server.infer(&name, "x INT64 [[1]]").await.status.as_u16()).await;
        let reply = server.infer(&name, "x INT64 [[1]]").await;
        reply.assert_error(503, expected);
        reply.assert_error(503, "p.toml, line ");
    }
    let is_its_failure = |line: &&str| line.contains("ERROR") && line.contains("in pipeline `p00`");
    assert_eq!(server.log().lines().filter(is_its_failure).count(), 1);
    assert_contains(&server.folder.failure("serve --config p.toml").await, "in pipeline `p");
}
