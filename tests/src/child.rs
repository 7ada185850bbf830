//! Running part of a test in a process of its own, which can be killed and whose log can be read.

use std::process::{Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

const ORDER: &str = "RUNTAIL_TEST_ORDER";

/// The calling test, run again in a child in which [`child_order`] gives `order`. Its output is piped.
pub fn child_command(order: &impl Serialize) -> Command {
    let thread = std::thread::current();
    let mut command = Command::new(std::env::current_exe().expect("the test program"));
    command
        .args([
            "--exact",
            thread.name().expect("a test's thread"),
            "--nocapture",
            "--include-ignored",
            "--quiet",
        ])
        .env_clear()
        .env(ORDER, serde_json::to_string(order).expect("JSON"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What the parent gave to [`child_command`], if this process is such a child.
pub fn child_order<T: DeserializeOwned>() -> Option<T> {
    Some(serde_json::from_str(&std::env::var(ORDER).ok()?).expect("an order of this type"))
}

/// Runs the calling test again in a process of its own, where `body` can set a global subscriber or a
/// panic hook. In the first process it gives what the second wrote to standard error.
#[track_caller]
pub fn alone(body: impl FnOnce()) -> Option<String> {
    if child_order::<()>().is_some() {
        body();
        return None;
    }
    let output = child_command(&())
        .envs(std::env::vars_os())
        .output()
        .expect("the test program runs");
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    Some(stderr.into_owned())
}
