//! Headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use reqwest::blocking::Client;
use runtail_tests::wait_until;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";

pub(crate) struct Browser {
    driver: Child,
    client: Client,
    url: String,
    _profile: TempDir,
}

impl Browser {
    /// Starts `chromedriver` from `PATH`, and opens a file.
    pub(crate) fn open(page: &Path) -> Self {
        let mut driver = Command::new("chromedriver");
        let driver = driver.arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("chromedriver is installed");
        let mut lines = BufReader::new(driver.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines.find_map(|line| {
            let (_, port) = line.split_once("successfully on port ")?;
            port.trim_end_matches('.').parse::<u16>().ok()
        });
        std::thread::spawn(move || lines.count());
        let profile = TempDir::new().unwrap();
        let profile_flag = format!("--user-data-dir={}", profile.path().display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
            "--window-size=1440,900",
            &profile_flag,
        ];
        // Chromium does not start as root with its sandbox on.
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let mut browser = Self {
            driver,
            client: Client::builder().no_proxy().timeout(None).build().unwrap(),
            url: format!("http://127.0.0.1:{}/session", port.expect("a port")),
            _profile: profile,
        };
        let options =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(page);
        browser
    }

    pub(crate) fn visit(&self, page: &Path) {
        let url = reqwest::Url::from_file_path(page).unwrap();
        self.post("/url", json!({"url": url.as_str()}));
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        let found = self.post(
            "/element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        self.post(
            &format!("/element/{}/click", id.as_str().unwrap()),
            json!({}),
        );
    }

    pub(crate) fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        );
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// The text of each visible element that matches.
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText)");
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, selector: &str, words: &str) {
        wait_until(&format!("{selector} shows {words}"), || {
            self.texts(selector).iter().any(|text| text.contains(words))
        });
    }

    /// Fails on any error in a script, and on anything that the page's policy had to block.
    #[track_caller]
    pub(crate) fn assert_quiet(&self) {
        assert_eq!(self.post("/se/log", json!({"type": "browser"})), json!([]));
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = self.client.post(format!("{}{path}", self.url));
        let response = request.body(body.to_string()).send().unwrap();
        let (status, text) = (response.status(), response.text().unwrap());
        assert!(status.is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.client.delete(&self.url).send();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
