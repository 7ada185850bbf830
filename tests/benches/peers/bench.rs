//! What every case shares: the options, the clocks, and the report.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Measures runtail beside its alternatives
#[derive(clap::Parser)]
pub(crate) struct Bench {
    /// Run only the cases whose names contain one of these
    cases: Vec<String>,
    /// Print one JSON object a case
    #[arg(long)]
    json: bool,
    /// How many interleaved rounds each median is taken from
    #[arg(long, default_value_t = 5)]
    pub(crate) rounds: usize,
    /// Multiply the size of each job by this
    #[arg(long, default_value_t = 1.0)]
    pub(crate) scale: f64,
    /// Run one trial, as a child of the benchmark
    #[arg(long, hide = true)]
    pub(crate) trial: Option<String>,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Bench {
    pub(crate) fn wants(&self, case: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|part| case.contains(part))
    }

    /// Prints a cost, which is better when lower.
    pub(crate) fn report(&self, case: &str, ours: f64, peer: f64, unit: &str) {
        let ratio = peer / ours;
        if self.json {
            let [ours, peer, ratio] =
                [ours, peer, ratio].map(|value| (value * 1000.0).round() / 1000.0);
            println!(
                "{}",
                serde_json::json!({"case": case, "ours": ours, "peer": peer, "unit": unit, "ratio": ratio})
            );
        } else {
            println!("{case:<28} {ours:>10.2} against {peer:>10.2} {unit:<12} ratio {ratio:.2}");
        }
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 0.5)
}

pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// The CPU time of all this process's threads, in user and kernel mode.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .expect("a positive time")
}

/// The most memory that a process (`self` or an id) has had resident, in MiB.
pub(crate) fn peak_memory(process: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("Linux");
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<f64>()
            .ok()
    });
    kib.expect("a peak") / 1024.0
}
