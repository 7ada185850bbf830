//! A frozen run, and the file that holds it.

mod blanks;
mod file;
mod read;
mod write;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::file::Source;
use self::file::{CaseFile, RunFile};
use crate::Totals;
use crate::expect::Expect;
use crate::recording::Recording;

const VERSION: u32 = 1;
const MAX_FILE_LEN: u64 = 64 << 20;

const INTRODUCTION: &str = "\
# A frozen run of an agent. Edit [expect] to say what a replay must do. Its keys are ends, max_steps,
# max_tokens, max_cost_usd, max_repeats, max_tool_errors, must_call, must_not_call, order,
# answer_contains, answer_lacks, last_reply_whole, must_differ and uses_all.
";
const DIVIDER: &str =
    "# The recording. Accepting a new result rewrites everything below this line.\n";

/// A frozen run, with what is expected of its replays. It is cheap to clone.
#[derive(Clone)]
pub struct Case(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    path: PathBuf,
    pub(crate) text: String,
    source: Source,
    pub(crate) expect: Expect,
    /// The outermost agents; there is at least one.
    pub(crate) runs: Vec<Arc<Recording>>,
}

/// A case could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct CaseError {
    path: PathBuf,
    problem: String,
}

impl CaseError {
    pub(crate) fn new(path: &Path, problem: impl ToString) -> Self {
        Self {
            path: path.into(),
            problem: problem.to_string(),
        }
    }
}

impl Case {
    /// Reads a case file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, CaseError> {
        let path = path.as_ref();
        Self::read(
            path,
            File::open(path).map_err(|error| CaseError::new(path, error))?,
        )
    }

    /// Reads a case from elsewhere. `path` is its name in messages.
    pub fn read(path: impl AsRef<Path>, source: impl Read) -> Result<Self, CaseError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let fault = |problem: String| CaseError::new(path, problem);
        source
            .take(MAX_FILE_LEN + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| fault(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE_LEN {
            return Err(fault("a case is at most 64 MiB".into()));
        }
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| fault("not UTF-8 text; save it as UTF-8".into()))?;
        // Git may have changed the line ends. A recorded carriage return is written as an escape.
        Self::parse(path, text.replace("\r\n", "\n")).map_err(fault)
    }

    fn parse(path: &Path, text: String) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if text.trim_start_matches('\u{feff}').starts_with('{') {
            return Err(
                "this is JSON, not a case; `runtail freeze` makes a case from a trace".into(),
            );
        }
        let file = toml::from_str::<CaseFile>(&text);
        let version = match &file {
            Ok(file) => file.version,
            Err(_) => toml::from_str(&text).map_or(VERSION, |it: Versioned| it.version),
        };
        if version != VERSION {
            return Err(format!(
                "it is a case of version {version}, and this runtail reads version {VERSION}"
            ));
        }
        let CaseFile {
            source,
            expect,
            run,
            ..
        } = file.map_err(|error| locate(&error, &text))?;
        if let Some(fault) = expect.fault() {
            return Err(format!("[expect]: {fault}"));
        }
        let mut reader = read::Reader::default();
        let runs = run
            .into_iter()
            .map(|run| reader.run(run))
            .collect::<Result<Vec<_>, _>>()?;
        if runs.iter().all(|run| run.events.is_empty()) {
            return Err("there is nothing to replay: no [[run]] has a step or a call".into());
        }
        Ok(Self(Arc::new(Contents {
            path: path.into(),
            text,
            source,
            expect,
            runs,
        })))
    }

    /// The `.toml` files in a folder and below it, in order. It is an error if there are none.
    pub fn find(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>, CaseError> {
        let (folder, mut paths) = (folder.as_ref(), Vec::new());
        let walk = walkdir::WalkDir::new(folder)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        for entry in walk.filter_entry(|it| {
            it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
        }) {
            let path = entry
                .map_err(|error| CaseError::new(folder, error))?
                .into_path();
            if path.is_file()
                && path
                    .extension()
                    .is_some_and(|it| it.eq_ignore_ascii_case("toml"))
            {
                paths.push(path);
            }
        }
        match paths.is_empty() {
            true => Err(CaseError::new(
                folder,
                "it holds no .toml case; `runtail freeze` makes one",
            )),
            false => Ok(paths),
        }
    }

    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The trace that it was frozen from.
    pub fn trace_id(&self) -> Option<&str> {
        self.0.source.trace_id.as_deref()
    }

    /// The outcome and totals of the recording.
    pub fn totals(&self) -> Totals {
        Totals::of(&self.0.runs)
    }

    /// Rewrites the file with another recording. What is above the divider stays as it was typed.
    pub(crate) fn rewrite(&self, runs: &[Arc<Recording>]) -> Result<(), CaseError> {
        let Contents {
            path,
            text,
            source,
            expect,
            ..
        } = &*self.0;
        let fault = |problem: String| CaseError::new(path, problem);
        let recording = recording_text(runs).map_err(fault)?;
        let kept = text
            .split_once(DIVIDER)
            .map(|(head, _)| [head, &recording].concat());
        let is_whole = |text: &String| {
            Self::parse(path, text.clone())
                .is_ok_and(|case| case.0.expect == *expect && case.0.runs.len() == runs.len())
        };
        let text = kept
            .filter(is_whole)
            .map_or_else(|| to_text(source, expect, runs), Ok)
            .map_err(fault)?;
        replace(path, &text).map_err(|error| fault(error.to_string()))
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.0.path).finish()
    }
}

/// The text of a case, checked to be one that can be read.
pub(crate) fn to_text(
    source: &Source,
    expect: &Expect,
    runs: &[Arc<Recording>],
) -> Result<String, String> {
    #[derive(Serialize)]
    struct Head<'a> {
        version: u32,
        source: &'a Source,
        expect: &'a Expect,
    }
    let head = toml::to_string(&Head {
        version: VERSION,
        source,
        expect,
    })
    .map_err(|error| error.to_string())?;
    let text = format!("{INTRODUCTION}{head}\n{}", recording_text(runs)?);
    Case::read("", text.as_bytes())
        .map(|_| text)
        .map_err(|error| error.problem)
}

fn recording_text(runs: &[Arc<Recording>]) -> Result<String, String> {
    #[derive(Serialize)]
    struct Runs {
        run: Vec<RunFile>,
    }
    let run = runs.iter().map(|run| write::run(run)).collect();
    let text = toml::to_string(&Runs { run }).map_err(|error| error.to_string())?;
    let text = blanks::escape_trailing(text).map_err(|error| error.message().to_owned())?;
    Ok(format!("{DIVIDER}\n{text}"))
}

/// The parser's own display quotes the whole line, which here can be a megabyte of someone's data.
fn locate(error: &toml::de::Error, text: &str) -> String {
    let message = error.message().trim_end();
    let message = &message[..message.floor_char_boundary(600)];
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return message.into();
    };
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!(
        "line {}, column {column}: {message}",
        before.matches('\n').count() + 1
    )
}

/// Replaces a file whole or not at all.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft
        .as_file()
        .set_permissions(fs::metadata(&path)?.permissions())?;
    draft.persist(&path)?;
    Ok(())
}
