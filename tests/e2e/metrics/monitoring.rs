//! The files in examples/monitoring, against the real Collector and Prometheus.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use runtail::Protocol;
use runtail_tests::{Collector, Port, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::command::demo;

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../examples/monitoring")
        .join(name)
}

struct Prometheus {
    process: Child,
    port: Port,
    client: reqwest::blocking::Client,
    _folder: TempDir,
}

impl Prometheus {
    /// With the example's configuration, but quicker.
    fn scraping(target: &Port) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let config = fs::read_to_string(example("prometheus.yaml"))
            .unwrap()
            .replace("localhost:8889", &target.address().to_string())
            .replace("interval: 30s", "interval: 1s")
            .replace("interval: 1m", "interval: 1s");
        fs::write(folder.path().join("prometheus.yaml"), config).unwrap();
        fs::copy(example("rules.yaml"), folder.path().join("rules.yaml")).unwrap();
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={}", port.address()))
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .expect("prometheus is installed");
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        Self {
            process,
            port,
            client,
            _folder: folder,
        }
    }

    /// Null until it is ready.
    fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let url = reqwest::Url::parse_with_params(
            &format!("{}/api/v1/{path}", self.port.url()),
            parameters,
        );
        let body = self
            .client
            .get(url.unwrap())
            .send()
            .and_then(|answer| answer.text());
        let answer: Value = serde_json::from_str(&body.unwrap_or_default()).unwrap_or_default();
        assert_ne!(answer["errorType"], "bad_data", "{parameters:?}: {answer}");
        answer["data"].clone()
    }

    /// The finite values of a query.
    fn query(&self, query: &str) -> Vec<f64> {
        let data = self.get("query", &[("query", query)]);
        let series = data["result"].as_array().into_iter().flatten();
        let values = series.filter_map(|series| series["value"][1].as_str()?.parse().ok());
        values.filter(|value: &f64| value.is_finite()).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn items<'a>(list: &'a Value, inner: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array()
        .unwrap()
        .iter()
        .filter_map(move |item| item[inner].as_array())
        .flatten()
}

#[test]
#[ignore = "needs Go and prometheus"]
fn every_query_has_data_from_the_demo() {
    let scraped = Port::reserve();
    let collector = Collector::extending(&example("collector.yaml"), |config| {
        config["exporters"]["prometheus"] = json!({ "endpoint": scraped.address() });
    });
    let prometheus = Prometheus::scraping(&scraped);
    // A rate needs two samples. The longer demo looks like the same service, later.
    for (runs, protocol, name) in [
        (30, Protocol::Grpc, "grpc"),
        (330, Protocol::HttpProtobuf, "http/protobuf"),
    ] {
        let output = demo(
            runs,
            &[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url(protocol)),
                ("OTEL_EXPORTER_OTLP_PROTOCOL", &name),
            ],
        );
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
        wait_until("Prometheus has every run", || {
            prometheus.query(r#"sum(runtail_runs_total{job="runtail-demo"})"#) == [f64::from(runs)]
        });
    }

    let rules = prometheus.get("rules", &[]);
    // An alert's query is empty while all is well, so ask whether each comparison has two sides.
    let of_rules = items(&rules["groups"], "rules").map(|rule| {
        let query = rule["query"].as_str().unwrap();
        match rule["type"] == "alerting" {
            true => query
                .replace(" > ", " > bool ")
                .replace(" >= ", " >= bool ")
                .replace(" offset 1h", ""),
            false => query.into(),
        }
    });
    let dashboard: Value =
        serde_json::from_slice(&fs::read(example("dashboard.json")).unwrap()).unwrap();
    let of_panels = items(&dashboard["panels"], "targets").map(|target| {
        let query = target["expr"].as_str().unwrap();
        query
            .replace("$__rate_interval", "5m")
            .replace("$job", "runtail-demo")
            .replace("$agent", ".*")
    });
    let queries = Vec::from_iter(of_rules.chain(of_panels));
    assert_eq!(queries.len(), 18 + 20);
    for query in queries {
        wait_until(&format!("there is data for {query}"), || {
            !prometheus.query(&query).is_empty()
        });
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_on_a_regression_and_not_on_healthy_traffic() {
    let tests = example("rules.test.yaml");
    let output = Command::new("promtool")
        .args(["test", "rules"])
        .arg(&tests)
        .output()
        .expect("promtool is installed");
    assert!(output.status.success(), "{output:?}");

    let [rules, tests] =
        [example("rules.yaml"), tests].map(|path| fs::read_to_string(path).unwrap());
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("- alertname: {alert}\n")),
            "no test fires {alert}"
        );
    }
}
