//! Files and programs outside this crate.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("a workspace")
}

/// A path in the `shared` folder beside the checkout. Panics if it is missing.
#[track_caller]
pub fn shared(path: impl AsRef<Path>) -> PathBuf {
    let path = workspace().join("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A folder outside the checkout, for peers that are slow to build.
pub fn cache() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .unwrap_or_else(std::env::temp_dir)
        .join("runtail-tests");
    std::fs::create_dir_all(&cache).expect("a cache folder");
    cache
}

/// The `runtail` program, built once a process. It is optimised if the caller is.
pub fn runtail_binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    // With the caller among the targets, Cargo reuses the caller's build of every dependency.
    let caller = match cfg!(debug_assertions) {
        true => &["--test", "e2e"][..],
        false => &["--release", "--bench", "peers"],
    };
    BINARY.get_or_init(|| build("runtail", &[&["--bin", "runtail"], caller].concat()))
}

/// A program of the `examples` package: `kind` is `--bin` or `--test`.
pub fn example_binary(kind: &str, name: &str) -> PathBuf {
    let packages = ["--workspace", "--exclude", "runtail-ecosystem"];
    build(
        name,
        &[&packages[..], &[kind, name, "--test", "e2e"]].concat(),
    )
}

fn build(name: &str, arguments: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Variables that Cargo sets for a test would make it run build scripts again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args(["build", "--quiet"])
        .args(arguments)
        .arg("--message-format=json-render-diagnostics")
        .current_dir(workspace())
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo runs");
    assert!(output.status.success(), "{name} did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| Some(message["executable"].as_str()?.into()))
        .expect("cargo names the program")
}
