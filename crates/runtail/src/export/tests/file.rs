use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::{batch, batch_with_a_malformed_span, open};
use crate::SpanFile;

const DAY: Duration = Duration::from_hours(24);

fn paths() -> (TempDir, PathBuf, PathBuf) {
    let folder = TempDir::new().unwrap();
    let [path, previous] =
        ["spans.jsonl", "spans.previous.jsonl"].map(|name| folder.path().join(name));
    (folder, path, previous)
}

fn whole_lines(path: &Path) -> usize {
    let text = fs::read_to_string(path).unwrap();
    text.lines()
        .filter(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
        .count()
}

fn write_aged(path: &Path, age: Duration) {
    fs::write(path, "{}\n").unwrap();
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_modified(SystemTime::now() - age)
        .unwrap();
}

#[cfg(unix)]
#[test]
fn a_new_file_and_folder_are_for_their_owner_alone() {
    use std::os::unix::fs::PermissionsExt;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("new/spans.jsonl");
    assert_eq!(open(SpanFile::new(&path)).deliver(batch([10])).delivered, 1);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
}

#[test]
fn a_torn_line_does_not_spoil_the_next() {
    let (_folder, path, _) = paths();
    fs::write(&path, r#"{"resourceSpans":[{"sco"#).unwrap();
    open(SpanFile::new(&path)).deliver(batch([10]));
    assert_eq!(whole_lines(&path), 1);
}

#[test]
fn the_size_limit_covers_both_files() {
    let (_folder, path, previous) = paths();
    let mut courier = open(SpanFile::new(&path).max_size(20_000));
    let len = |path| fs::metadata(path).map_or(0, |file| file.len());
    for count in 1..30 {
        assert_eq!(courier.deliver(batch(vec![1000; count])).delivered, count);
        assert!(len(&path) + len(&previous) <= 20_000);
    }
    assert!(whole_lines(&path) > 0 && whole_lines(&previous) > 0);
}

#[test]
fn age_moves_a_file_aside_and_then_deletes_it() {
    for (days, is_moved, is_kept) in [(3, false, true), (4, true, true), (8, true, false)] {
        let (_folder, path, previous) = paths();
        write_aged(&path, DAY * days);
        open(SpanFile::new(&path)).deliver(batch([10]));
        assert_eq!(
            whole_lines(&path),
            if is_moved { 1 } else { 2 },
            "{days} days"
        );
        assert_eq!(previous.exists(), is_moved && is_kept, "{days} days");
    }
}

#[test]
fn an_unlimited_file_keeps_everything() {
    let (_folder, path, previous) = paths();
    write_aged(&path, DAY * 1000);
    write_aged(&previous, DAY * 1000);
    open(SpanFile::new(&path).unlimited()).deliver(batch([10]));
    assert_eq!((whole_lines(&path), whole_lines(&previous)), (2, 1));
}

#[test]
fn writers_that_share_a_file_lose_no_line_when_it_rotates() {
    let (_folder, path, previous) = paths();
    // 100 lines of over 1 kB fill the first half and part of the second.
    let file = SpanFile::new(&path).max_size(200_000);
    std::thread::scope(|scope| {
        for mut courier in [(); 4].map(|()| open(file.clone())) {
            scope.spawn(move || (0..25).for_each(|_| drop(courier.deliver(batch([1000])))));
        }
    });
    assert_eq!(whole_lines(&path) + whole_lines(&previous), 100);
}

#[test]
fn spans_wait_for_an_unwritable_file() {
    let (_folder, path, _) = paths();
    fs::create_dir(&path).unwrap();
    let mut courier = open(SpanFile::new(&path));
    let setback = courier.deliver(batch([10, 10])).setback.unwrap();
    fs::remove_dir(&path).unwrap();
    assert_eq!(courier.deliver(setback.undelivered).delivered, 2);
}

#[test]
fn a_malformed_span_costs_only_itself() {
    let (_folder, path, _) = paths();
    let delivery = open(SpanFile::new(&path)).deliver(batch_with_a_malformed_span());
    assert_eq!((delivery.delivered, delivery.rejected), (2, 1));
}
