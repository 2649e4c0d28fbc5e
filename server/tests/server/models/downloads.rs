//! Finding and installing the runtime, against a stand-in pip.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::support::*;

const NOTHING_INSTALLED: &str = "ORT_DYLIB_PATH= XDG_CACHE_HOME=$PWD/cache";

#[tokio::test]
async fn a_missing_or_old_library_is_an_error_and_not_a_hang() {
    let folder = Folder::empty();
    folder.compile_library(
        "old.so",
        r#"static const char *version(void) { return "1.19.2"; }
           static const void *base[] = { 0, version };
           const void *OrtGetApiBase(void) { return base; }"#,
    );

    let cases =
        [("missing.so", "No such file"), ("old.so", "version 1.19.2 is too old"), ("old.so.c", "old.so.c")];
    for (library, expected) in cases {
        let message = folder.failure(&format!("ORT_DYLIB_PATH={library} serve --demo")).await;
        assert_contains(&message, expected);
        assert_contains(&message, "version 1.24 or later");
    }
}

#[tokio::test]
async fn an_install_that_cannot_be_trusted_leaves_nothing_behind() {
    let folder = Folder::empty();
    let serve = async |rest: &str| {
        folder.failure(&format!("{NOTHING_INSTALLED} PATH=$PWD/bin serve --demo {rest}")).await
    };
    assert_contains(&serve("--offline").await, "is not installed; run `jitney runtime install`");
    assert_contains(
        &serve("").await,
        "there is no pip on the PATH; fix that and try again, or set ORT_DYLIB_PATH",
    );

    let pip = folder.write("bin/pip", "#!/bin/sh\n[ $1 = --version ] || echo tampered > onnxruntime.whl\n");
    fs::set_permissions(pip, fs::Permissions::from_mode(0o755)).unwrap();
    assert_contains(&serve("").await, "the download's SHA-256 is");
    let left: Vec<_> =
        fs::read_dir(folder.path("cache/jitney")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(left, ["install.lock"]);
}

#[tokio::test]
async fn the_python_environment_that_holds_the_program_supplies_the_runtime() {
    let folder = Folder::empty();
    let library = folder.cpu_runtime().await;

    // Beside the binary, so that a hard link can stand in for a copy.
    let environment = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [bin, package] =
        ["bin", "lib/python3.12/site-packages/onnxruntime"].map(|path| environment.path().join(path));
    [&bin, &package].into_iter().try_for_each(fs::create_dir_all).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_jitney"), bin.join("jitney")).unwrap();
    symlink(library.parent().unwrap(), package.join("capi")).unwrap();

    let output =
        folder.command(&bin.join("jitney"), &format!("{NOTHING_INSTALLED} runtime")).output().await.unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), "(the Python environment)");
}
