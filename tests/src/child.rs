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
