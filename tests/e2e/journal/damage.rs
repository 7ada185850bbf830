//! Journals with a byte flipped or an end cut off.

use std::fs;
use std::path::Path;
use std::thread::sleep;

use runtail::{Flagged, TraceId};
use runtail_tests::{
    Attributes, Sink, Spans, child_command, child_order, completed_run, failed_run,
};

use super::crash::SETTLE;
use super::{PATIENCE, Site, copy_dir, files_under, steps};

/// How much of a file is written, since a live segment ends in zeros.
fn written_len(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)
}

fn damage(file: &Path, at: usize, cut: bool) {
    let mut bytes = fs::read(file).unwrap();
    if cut {
        bytes.truncate(at)
    } else {
        bytes[at] ^= 0x20
    }
    fs::write(file, bytes).unwrap();
}

#[test]
fn damage_anywhere_costs_little_and_is_reported() {
    const OPEN_RUNS: usize = 3;
    const SPANS: usize = 5 * (3 + 1 + OPEN_RUNS);
    if let Some(site) = child_order::<Site>() {
        let small = |settings: &mut runtail::settings::Settings| settings.limits.disk = 1 << 20;
        let first = site.start_with(small);
        (0..3).for_each(|_| _ = failed_run(&first.agent, |run| steps(run, 2)));
        first.stop_in_outage();
        let second = site.start_with(small);
        failed_run(&second.agent, |run| steps(run, 2));
        let open: Vec<_> = (0..OPEN_RUNS).map(|_| second.agent.start()).collect();
        open.iter().for_each(|run| steps(run, 2));
        sleep(SETTLE);
        std::process::abort();
    }
    let mut sink = Sink::start();
    let (original, _folder) = Site::new(sink.url());
    sink.stop();
    child_command(&original).output().unwrap();
    sink.restart();

    let mut random = fastrand::Rng::with_seed(3);
    for file in files_under(&original.dir) {
        let len = written_len(&fs::read(&file).unwrap());
        let holds_spans = file
            .extension()
            .is_some_and(|kind| kind == "live" || kind == "urgent");
        // All of the first header, and then anywhere.
        let mut places: Vec<_> = if holds_spans {
            (0..41).collect()
        } else {
            Vec::new()
        };
        places.extend(
            (0..if holds_spans { 60 } else { 4 })
                .filter(|_| len > 0)
                .map(|_| random.usize(..len)),
        );
        for (at, cut) in places
            .into_iter()
            .zip([false, false, true].into_iter().cycle())
        {
            let (site, _folder) = Site::new(sink.url());
            copy_dir(&original.dir, &site.dir);
            damage(
                &site.dir.join(file.strip_prefix(&original.dir).unwrap()),
                at,
                cut,
            );
            let (before, instance) = (sink.span_count(), site.start());
            let _ = instance.runtail.flush(PATIENCE);
            let (arrived, total) = (sink.span_count() - before, instance.runtail.stats().total);
            let what = format!(
                "{} at {at}, cut: {cut}: {arrived} spans, {total:?}",
                file.display()
            );
            assert_eq!(total.journal_damage > 0, holds_spans, "{what}");
            assert!(
                cut || arrived >= SPANS - 5,
                "a flipped byte costs one record: {what}"
            );
            assert!(holds_spans || arrived == SPANS, "{what}");
            assert_eq!(instance.runtail.stats().spans_waiting, 0, "{what}");
        }
    }
}

#[test]
fn a_damaged_held_run_comes_back_marked_or_not_at_all() {
    let sink = Sink::start();
    let (original, _folder) = Site::new(sink.url());
    let instance = original.start();
    let trace_id = completed_run(&instance.agent, |run| {
        steps(run, 2);
        instance
            .runtail
            .flag(TraceId::from(1), "makes the journal write")
            .wait();
        steps(run, 2);
    });
    instance.runtail.shutdown().unwrap();
    let segment = &original.files("held")[0];
    let mut outcomes = Vec::new();
    for at in (0..fs::read(segment).unwrap().len()).step_by(53) {
        let sink = Sink::start();
        let (site, _folder) = Site::new(sink.url());
        copy_dir(&original.dir, &site.dir);
        damage(&site.files("held")[0], at, false);
        let instance = site.start();
        let found = instance.runtail.flag(trace_id, "wrong").wait();
        let (flushed, spans) = (instance.runtail.flush(PATIENCE), sink.spans());
        let lost = flushed.err().map_or(0, |undelivered| undelivered.lost);
        if found == Flagged::BroughtBack {
            assert_eq!(spans.len() as u64 + lost, 10, "at {at}");
            assert!(
                spans
                    .named("invoke_agent")
                    .iter()
                    .all(|root| root.int("runtail.spans_lost").unwrap_or(0) == lost as i64)
            );
        } else {
            assert_eq!(
                (found, instance.runtail.stats().total.journal_damage),
                (Flagged::Unknown, 1),
                "at {at}"
            );
        }
        outcomes.push(lost);
    }
    assert!(outcomes.contains(&0) && outcomes.contains(&4));
}
