//! Where the journal is, whose it is, and what else it remembers.

use runtail::{Flagged, Loss, Runtail};
use runtail_tests::{
    Attributes, Sink, child_command, child_order, completed_run, failed_run, wait_until,
};

use super::{PATIENCE, Site, files_under, steps, text};

#[test]
fn waiting_runs_go_only_to_their_own_services_current_endpoint() {
    let (mut down, other_sink, new_sink) = (Sink::start(), Sink::start(), Sink::start());
    down.stop();
    let (shop, _folder) = Site::new(down.url());
    let instance = shop.start();
    failed_run(&instance.agent, |run| steps(run, 1));
    instance.stop_in_outage();

    let other = Site {
        service: "../billing".into(),
        url: other_sink.url(),
        ..shop.clone()
    };
    other.start().runtail.shutdown().unwrap();
    let unnamed = other.command(&["flush"]);
    assert_eq!(unnamed.status.code(), Some(2));
    assert!(
        text(&unnamed.stderr).contains(r#"name one of "../billing", "shop""#),
        "{}",
        text(&unnamed.stderr)
    );
    assert!(
        other
            .command(&["flush", "--service", "../billing"])
            .status
            .success()
    );

    Site {
        url: new_sink.url(),
        ..shop
    }
    .start()
    .runtail
    .shutdown()
    .unwrap();
    assert_eq!((other_sink.span_count(), new_sink.span_count()), (0, 3));
}

#[test]
fn flush_says_when_there_is_no_journal() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let output = site.command(&["flush"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("no journal is here") && !site.dir.exists());
}

#[test]
fn flush_refuses_an_out_that_is_no_file() {
    let sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    site.start().runtail.shutdown().unwrap();
    for out in ["-", folder.path().to_str().unwrap()] {
        let output = site.command(&["flush", "--out", out]);
        assert_eq!(output.status.code(), Some(2));
        assert!(text(&output.stderr).contains("expected a file"));
    }
}

#[test]
fn a_relative_directory_stays_put_when_the_program_moves() {
    if let Some(site) = child_order::<Site>() {
        let dir = "state".into();
        let instance = Site { dir, ..site }.start();
        std::env::set_current_dir("state").unwrap();
        let trace_id = completed_run(&instance.agent, |run| steps(run, 1));
        instance.runtail.flag(trace_id, "thumbs down").wait();
        return instance.runtail.shutdown().unwrap();
    }
    let sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    let output = child_command(&site).current_dir(&folder).output().unwrap();
    assert_eq!((text(&output.stderr), sink.span_count()), ("", 4));
}

#[test]
fn warm_up_carries_over_from_job_to_job() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    for _ in 0..5 {
        let job = site.start_with(|settings| settings.keep.warmup = 3);
        completed_run(&job.agent, |run| steps(run, 1));
        job.runtail.shutdown().unwrap();
    }
    assert_eq!(
        sink.spans()
            .iter()
            .filter(|span| span.texts("runtail.keep.reasons") == ["warmup"])
            .count(),
        3
    );
    assert_eq!(site.files("history").len(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn it_is_in_the_state_directory_for_its_owner_alone_and_holds_no_credentials() {
    use std::os::unix::fs::PermissionsExt;

    let (sink, home) = (Sink::start(), tempfile::tempdir().unwrap());
    let url = sink.url().replace("://", "://ann:hunter2@") + "/?key=hunter2";
    let environment = [
        ("HOME", home.path().to_str().unwrap()),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter2"),
        ("RUNTAIL_REDACTION_KEY", "hunter2"),
    ];
    let runtail = Runtail::builder().environment(environment).build().unwrap();
    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    completed_run(&runtail.agent(&provider, "support"), |run| steps(run, 1));
    let _ = provider.shutdown_with_timeout(std::time::Duration::from_secs(1));

    let root = home.path().join(".local/state/runtail");
    let files = files_under(&root);
    assert!(files.len() >= 4);
    for file in files {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("hunter2"),
            "{file:?}"
        );
        for path in file.ancestors().take_while(|path| path.starts_with(&root)) {
            assert_eq!(
                path.metadata().unwrap().permissions().mode() & 0o077,
                0,
                "{path:?}"
            );
        }
    }
}

#[test]
fn without_a_usable_disk_it_works_from_memory_and_warns_once() {
    if let Some((site, trouble)) = child_order::<(Site, String)>() {
        if trouble == "unwritable" {
            std::fs::write(&site.dir, "a file is in the way").unwrap();
        }
        let enabled = trouble != "off";
        let instance = site.start_with(move |settings| settings.journal.enabled = enabled);
        if trouble == "gone" {
            std::fs::rename(&site.dir, site.dir.with_extension("old")).unwrap();
            std::fs::write(&site.dir, "a file is in the way").unwrap();
        }
        for _ in 0..10 {
            failed_run(&instance.agent, |run| steps(run, 1));
            std::thread::sleep(std::time::Duration::from_millis(70));
        }
        return instance.runtail.shutdown().unwrap();
    }
    for trouble in ["unwritable", "gone", "off"] {
        let sink = Sink::start();
        let (site, _folder) = Site::new(sink.url());
        let output = child_command(&(site, trouble)).output().unwrap();
        let log: Vec<_> = text(&output.stderr).lines().collect();
        assert!(
            output.status.success() && log.len() == 1 && log[0].contains("working from memory"),
            "{trouble}: {log:?}"
        );
        assert_eq!(sink.span_count(), 30);
    }
}

#[test]
fn a_folder_that_cannot_be_made_at_the_start_is_made_later() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    std::fs::write(&site.dir, "a file is in the way").unwrap();
    let instance = site.start();
    let trace_id = completed_run(&instance.agent, |run| {
        steps(run, 1);
        std::fs::remove_file(&site.dir).unwrap();
        wait_until("another run is journaled", || {
            // On this thread it would be a subagent's.
            let other = || completed_run(&instance.agent, |run| steps(run, 1));
            std::thread::scope(|scope| scope.spawn(other).join().unwrap());
            !site.files("live").is_empty()
        });
    });
    let flagged = instance.runtail.flag(trace_id, "thumbs down").wait();
    instance.runtail.shutdown().unwrap();
    assert_eq!((flagged, sink.span_count()), (Flagged::BroughtBack, 4));
}

#[test]
fn a_deleted_folder_is_made_again_and_what_waited_in_it_is_counted() {
    let mut sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    sink.stop();
    let instance = site.start();
    failed_run(&instance.agent, |run| steps(run, 1));
    wait_until("the export fails", || {
        instance.runtail.stats().export_problem.is_some()
    });
    failed_run(&instance.agent, |run| steps(run, 2));
    wait_until("a run is in the outbox", || {
        !site.files("urgent").is_empty()
    });
    std::fs::rename(&site.dir, folder.path().join("bin")).unwrap();
    wait_until("the folder is back", || !site.files("writer").is_empty());

    sink.restart();
    assert_eq!(instance.runtail.flush(PATIENCE).unwrap_err().lost, 5);
    assert_eq!(instance.runtail.stats().total.spans_lost[&Loss::Damaged], 5);
    let trace_id = completed_run(&instance.agent, |run| steps(run, 1));
    let flagged = instance.runtail.flag(trace_id, "thumbs down").wait();
    instance.runtail.flush(PATIENCE).unwrap();
    assert_eq!((flagged, sink.span_count()), (Flagged::BroughtBack, 3 + 4));
}

#[test]
fn a_retired_services_dropped_runs_expire_and_its_kept_ones_stay() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let retired = site.dir.join("journal-v1/retired-0");
    std::fs::create_dir_all(&retired).unwrap();
    let [expired, held, waiting] = [
        "1-0-0-1-0.held",
        "99999999999999-0-1-1-0.held",
        "1-0-2-1-0.urgent",
    ]
    .map(|name| retired.join(name));
    for file in [&expired, &held, &waiting] {
        std::fs::write(file, "").unwrap();
    }
    let instance = site.start();
    wait_until("the expired file is deleted", || !expired.exists());
    instance.runtail.shutdown().unwrap();
    assert!(held.exists() && waiting.exists());
}
