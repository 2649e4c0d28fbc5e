//! Installs the libraries of Microsoft's `onnxruntime` or `onnxruntime-gpu` wheel into the user's cache.
//!
//! The download goes through pip, so that the user's index, proxy and certificates apply. The folder appears
//! whole or not at all, and a lock makes servers that start together download once.

use std::{
    env::{self, consts},
    error::Error,
    fs::{self, File},
    io::{self, Cursor},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use aws_lc_rs::digest::{SHA256, digest};

use super::location::{Library, library_in};

pub const PINNED_VERSION: &str = "1.31.1";
/// The libraries do not depend on Python. Asking for one version's wheel leaves one digest per platform.
const WHEEL_PYTHON: &str = "3.12";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Build {
    Cpu,
    Cuda,
}

impl Build {
    fn package(self) -> &'static str {
        if self == Self::Cuda { "onnxruntime-gpu" } else { "onnxruntime" }
    }

    pub(super) fn install_command(self) -> &'static str {
        if self == Self::Cuda { "jitney runtime install --gpu" } else { "jitney runtime install" }
    }
}

struct Wheel {
    package: &'static str,
    platform: &'static str,
    sha256: &'static str,
}

fn wheel(build: Build) -> Option<Wheel> {
    let (platform, sha256) = match (build, consts::OS, consts::ARCH) {
        (Build::Cuda, "linux", "x86_64") => {
            ("manylinux_2_28_x86_64", "05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7")
        }
        (Build::Cpu, "linux", "x86_64") => {
            ("manylinux_2_28_x86_64", "1f3dea47f2f0e5117c2404cea7d21fd253ae7836a3bf167a501cdfbb2600d536")
        }
        (Build::Cpu, "linux", "aarch64") => {
            ("manylinux_2_28_aarch64", "0b9a492176886992e0e875f06bc0367e333f5fff11711a2d642e18b02f3009cc")
        }
        (Build::Cpu, "macos", "aarch64") => {
            ("macosx_14_0_arm64", "96dd2564b10ea7153ad9c207e7cd8e5917cb3ba521e0e0a62ac03486fdc8d56c")
        }
        _ => return None,
    };
    Some(Wheel { package: build.package(), platform, sha256 })
}

/// Jitney's own cache.
pub fn cache_folder() -> Result<PathBuf, &'static str> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.ok_or("there is no home folder for the cache, and XDG_CACHE_HOME is not set")?.join("jitney"))
}

fn folder_name(build: Build) -> String {
    format!("{}-{PINNED_VERSION}-{}", build.package(), consts::ARCH)
}

pub(super) fn installed(build: Build) -> Option<Library> {
    Some(Library {
        path: library_in(&cache_folder().ok()?.join(folder_name(build)))?,
        found_in: "Jitney's cache",
    })
}

pub(super) fn install_once(build: Build) -> Result<Library, Box<dyn Error>> {
    let wheel = wheel(build).ok_or_else(|| {
        format!("Jitney knows no {} wheel for {} on {}", build.package(), consts::OS, consts::ARCH)
    })?;
    let cache = cache_folder()?;
    let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("install.lock")));
    let lock =
        lock.map_err(|error| format!("cannot write to {} ({error}); see XDG_CACHE_HOME", cache.display()))?;
    lock.lock()?;
    if let Some(library) = installed(build) {
        return Ok(library);
    }

    tracing::info!("installing {} {PINNED_VERSION} into {}", wheel.package, cache.display());
    let scratch = tempfile::tempdir_in(&cache)?;
    let archive = download(&wheel, scratch.path())?;
    let digest: String =
        digest(&SHA256, &archive).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    if digest != wheel.sha256 {
        return Err(
            format!("the download's SHA-256 is {digest}, not {}; check pip's index", wheel.sha256).into()
        );
    }
    let (unpacked, folder) = (scratch.path().join("unpacked"), cache.join(folder_name(build)));
    unpack(&archive, &unpacked)?;
    if folder.exists() {
        // Someone removed the library and left the folder.
        fs::remove_dir_all(&folder)?;
    }
    fs::rename(unpacked, folder)?;
    Ok(installed(build).ok_or("the wheel holds no library")?)
}

fn download(wheel: &Wheel, into: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let pip = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        // In an empty folder, so that `python -m` imports nothing from the user's.
        command.args(&words[1..]).current_dir(into).stdin(Stdio::null());
        command
    };
    let works =
        |words: &&[&str]| pip(words).arg("--version").output().is_ok_and(|output| output.status.success());
    let words = [&["python3", "-m", "pip"][..], &["pip3"], &["pip"]].into_iter().find(works);
    let output = pip(words.ok_or("it is downloaded with pip, and there is no pip on the PATH")?)
        .args([
            "download",
            "--quiet",
            "--disable-pip-version-check",
            "--no-deps",
            "--only-binary=:all:",
            "--dest=.",
        ])
        .args(["--implementation=cp", "--python-version", WHEEL_PYTHON, "--platform", wheel.platform])
        .arg(format!("{}=={PINNED_VERSION}", wheel.package))
        .output()?;
    if !output.status.success() {
        return Err(format!("pip failed: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(fs::read(fs::read_dir(into)?.next().ok_or("pip downloaded nothing")??.path())?)
}

fn unpack(archive: &[u8], into: &Path) -> Result<(), Box<dyn Error>> {
    fs::create_dir(into)?;
    let mut archive = zip::ZipArchive::new(Cursor::new(archive))?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = entry.enclosed_name().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let wanted = |name: &String| {
            ["libonnxruntime", "LICENSE", "ThirdPartyNotices"].iter().any(|it| name.starts_with(it))
        };
        if let Some(name) = name.filter(wanted) {
            let mut file = File::create(into.join(name))?;
            io::copy(&mut entry, &mut file)?;
            // Or a crash could leave the renamed folder with a short library in it.
            file.sync_all()?;
        }
    }
    Ok(())
}
