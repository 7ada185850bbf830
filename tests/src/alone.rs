//! Tests that need a process to themselves.

use std::process::Command;

const MARK: &str = "RUNTAIL_TEST_ALONE";

/// Runs the calling test again in a process of its own, where `body` can set a global subscriber or a
/// panic hook. In the first process it gives what the second wrote to standard error.
#[track_caller]
pub fn alone(body: impl FnOnce()) -> Option<String> {
    if std::env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().expect("the test program"))
        .args([
            thread.name().expect("a test's thread"),
            "--exact",
            "--nocapture",
        ])
        .env(MARK, "1")
        .output()
        .expect("the test program runs");
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    Some(stderr.into_owned())
}
