//! Finding the files to read, and telling what each one is from its bytes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use same_file::Handle;
use walkdir::{DirEntry, WalkDir};

use super::groups::Groups;
use super::window::Window;
use super::{Fault, json, protobuf};

/// Enough of a file's start to tell its kind.
const HEAD: usize = 1 << 16;

/// Kinds of file that people mistake for ones we read, by their first bytes.
const OTHER_KINDS: [(&[u8], &str); 7] = [
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd; unpack it first, as in `zstd -dc FILE | runtail runs -`",
    ),
    (
        b"\xfd7zXZ",
        "compressed with xz; unpack it first, as in `xz -dc FILE | runtail runs -`",
    ),
    (
        b"BZh",
        "compressed with bzip2; unpack it first, as in `bzip2 -dc FILE | runtail runs -`",
    ),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"PAR1", "a Parquet file; export the traces as OTLP JSON"),
    (
        b"<",
        "HTML or XML, perhaps an error or login page saved in place of the traces",
    ),
    (
        b"version https://git-lfs",
        "a Git LFS pointer; run `git lfs pull`",
    ),
];

/// One file to read.
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// Unknown for a pipe.
    pub(super) len: Option<u64>,
    pub(super) is_from_directory: bool,
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn name(path: &Path) -> String {
    match is_stdin(path) {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

/// The files that `paths` name. A directory gives all that is below it and not hidden, by name.
pub(super) fn list(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths {
        let cannot_read = || format!("cannot read {}", path.display());
        let metadata = (!is_stdin(path)).then(|| fs::metadata(path));
        let metadata = metadata.transpose().with_context(cannot_read)?;
        if !metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
            sources.push(Source {
                path: path.clone(),
                len: metadata
                    .filter(fs::Metadata::is_file)
                    .map(|file| file.len()),
                is_from_directory: false,
            });
            continue;
        }
        let before = sources.len();
        let is_shown = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(is_shown) {
            let entry = entry.with_context(cannot_read)?;
            if entry.file_type().is_file() {
                sources.push(Source {
                    len: Some(entry.metadata().with_context(cannot_read)?.len()),
                    path: entry.into_path(),
                    is_from_directory: true,
                });
            }
        }
        if sources.len() == before {
            bail!("{}: the directory has no files", path.display());
        }
    }
    Ok(sources)
}

impl Source {
    /// Whether this is the file at `path`, under whatever name.
    pub(super) fn is(&self, path: &Path) -> bool {
        // Opening a pipe to compare it would block.
        let own = match is_stdin(&self.path) {
            _ if !path.is_file() => return false,
            true => Handle::stdin(),
            false if self.len.is_none() => return false,
            false => Handle::from_path(&self.path),
        };
        matches!((own, Handle::from_path(path)), (Ok(own), Ok(other)) if own == other)
    }

    /// Passes the file's spans to `groups`, and to `notes` what the user should be warned of.
    pub(super) fn decode(
        &self,
        progress: &ProgressBar,
        groups: &mut Groups,
        notes: &mut Vec<String>,
    ) -> Result<(), Fault> {
        let mut window = match is_stdin(&self.path) {
            true => Window::new(progress.wrap_read(io::stdin())),
            false => Window::new(progress.wrap_read(File::open(&self.path)?)),
        };
        if window.at_least(HEAD)?.starts_with(b"\x1f\x8b") {
            window = window.through(MultiGzDecoder::new);
        }
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = window.at_least(HEAD)? {
            window = window.through(DecodeReaderBytes::new);
        }
        decode(&mut window, groups, notes)?;
        match window.ended_early() {
            true => Err(Fault::CutOff("the gzip stream is cut off".into())),
            false => Ok(()),
        }
    }
}

fn decode(window: &mut Window, groups: &mut Groups, notes: &mut Vec<String>) -> Result<(), Fault> {
    let head = window.at_least(HEAD)?;
    let head = &head[..head.len().min(HEAD)];
    let starts = |bytes: &[u8]| head.starts_with(bytes);
    if let Some((_, kind)) = OTHER_KINDS.iter().find(|(magic, _)| starts(magic)) {
        return Err(Fault::OtherKind(format!("it is {kind}")));
    }
    match head {
        // A request starts with the byte of a newline, but JSON never holds the tag of a field 2.
        [b'\n', ..] if head.contains(&0x12) => protobuf::read_requests(window, groups),
        [0..=8, _, _, _, b'\n', ..] => protobuf::read_length_prefixed(window, groups),
        [0..=8, _, _, _, 0x28, 0xb5, ..] => Err(Fault::OtherKind(
            "the Collector compressed it with zstd; turn off the file exporter's `compression`"
                .into(),
        )),
        _ if head.get(257..262) == Some(b"ustar") => Err(Fault::OtherKind(
            "it is a tar archive; unpack it first".into(),
        )),
        _ => json::read(window, groups, notes),
    }
}
