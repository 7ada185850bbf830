//! [`Stats`] as metrics. Changes are added, not totals set, so that several runtails can share a provider.

use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;

use super::instruments::{counter, key};
use crate::{Cause, Loss, Stats};

/// A name, a unit, a description, and where the figure is.
type Figure = (&'static str, &'static str, &'static str, fn(&Stats) -> u64);

#[rustfmt::skip]
const TOTALS: &[Figure] = &[
    ("runtail.health.runs.seen", "{run}", "Runs that are over, counted by trace.", |s| s.total.runs_seen),
    ("runtail.health.runs.dropped", "{run}", "Runs that were sampled out.", |s| s.total.runs_dropped),
    ("runtail.health.runs.revived", "{run}", "Dropped runs that were brought back.", |s| s.total.runs_revived),
    ("runtail.health.runs.not_held", "{run}", "Dropped runs that could not be held for limits.hold.", |s| s.total.runs_not_held),
    ("runtail.health.runs.split", "{run}", "Runs with spans that left before any agent showed up.", |s| s.total.runs_split),
    ("runtail.health.runs.without_content", "{run}", "Runs whose content was given up for lack of memory.", |s| s.total.runs_without_content),
    ("runtail.health.spans.seen", "{span}", "Finished spans that came in.", |s| s.total.spans_seen),
    ("runtail.health.spans.made", "{span}", "Spans that runtail added.", |s| s.total.spans_made),
    ("runtail.health.spans.exported", "{span}", "Spans that the destination accepted.", |s| s.total.spans_exported),
    ("runtail.health.spans.dropped", "{span}", "Spans that were sampled out.", |s| s.total.spans_dropped),
    ("runtail.health.spans.shortened", "{span}", "Spans that were shortened to fit the receiver.", |s| s.total.spans_shortened),
    ("runtail.health.spans.not_stored", "{span}", "Spans whose content could not be written to the content store.", |s| s.total.spans_not_stored),
    ("runtail.health.spans.late", "{span}", "Spans that came after their run's verdict.", |s| s.total.spans_late),
    ("runtail.health.spans.duplicate", "{span}", "Spans that came a second time.", |s| s.total.spans_duplicate),
    ("runtail.health.journal.damage", "{stretch}", "Damaged stretches found in the journal.", |s| s.total.journal_damage),
    ("runtail.health.export.failures", "{request}", "Export requests that have to be tried again.", |s| s.total.export_failures),
];

#[rustfmt::skip]
const LEVELS: &[Figure] = &[
    ("runtail.health.traces.open", "{trace}", "Traces that are not over.", |s| s.open_traces),
    ("runtail.health.spans.waiting", "{span}", "Kept spans that are not delivered yet.", |s| s.spans_waiting),
    ("runtail.health.memory.usage", "By", "Bytes that count against limits.memory.", |s| s.memory_bytes),
    ("runtail.health.disk.usage", "By", "Bytes that count against limits.disk.", |s| s.disk_bytes),
];

struct Series {
    read: Box<dyn Fn(&Stats) -> u64 + Send>,
    add: Box<dyn Fn(i64) + Send>,
    reported: u64,
}

pub(super) struct Health(Vec<Series>);

impl Health {
    pub(super) fn new(meter: &Meter) -> Self {
        let mut health = Self(Vec::new());
        for &(name, unit, about, read) in TOTALS {
            let total = counter(meter, name, unit, about);
            health.track(read, move |change| total.add(change.unsigned_abs(), &[]));
        }
        for &(name, unit, about, read) in LEVELS {
            let level = meter
                .i64_up_down_counter(name)
                .with_unit(unit)
                .with_description(about)
                .build();
            health.track(read, move |change| level.add(change, &[]));
        }
        let kept = counter(
            meter,
            "runtail.health.runs.kept",
            "{run}",
            "Runs that were kept, by their first reason.",
        );
        for cause in Cause::ALL {
            let total = kept.bind(&[KeyValue::new(key::REASON, cause.as_str())]);
            let read = |stats: &Stats| stats.total.runs_kept.get(cause).copied().unwrap_or(0);
            health.track(read, move |change| total.add(change.unsigned_abs()));
        }
        let lost = counter(
            meter,
            "runtail.health.spans.lost",
            "{span}",
            "Spans that should have been exported and never will be.",
        );
        for loss in Loss::ALL {
            let total = lost.bind(&[KeyValue::new(key::CAUSE, loss.as_str())]);
            let read = |stats: &Stats| stats.total.spans_lost.get(loss).copied().unwrap_or(0);
            health.track(read, move |change| total.add(change.unsigned_abs()));
        }
        health
    }

    fn track(
        &mut self,
        read: impl Fn(&Stats) -> u64 + Send + 'static,
        add: impl Fn(i64) + Send + 'static,
    ) {
        // From zero, so that an alert sees the first loss as an increase.
        add(0);
        self.0.push(Series {
            read: Box::new(read),
            add: Box::new(add),
            reported: 0,
        });
    }

    pub(super) fn update(&mut self, stats: &Stats) {
        for series in &mut self.0 {
            let now = (series.read)(stats);
            let change = now.wrapping_sub(std::mem::replace(&mut series.reported, now));
            if change != 0 {
                (series.add)(change.cast_signed());
            }
        }
    }
}
