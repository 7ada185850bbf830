//! The names of a journal's files. A name says all that the quota and expiry need, so that one listing
//! of the directory is enough for both.

use std::fmt;
use std::time::{Duration, SystemTime};

/// What a file holds. The first three are in the order in which they are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    /// A segment that is only there in case one of its runs is flagged.
    Held,
    /// Parcels that wait to be exported.
    Waiting,
    /// The same, of failed and flagged runs.
    Urgent,
    /// A segment that its writer still needs.
    Live,
    /// Empty, and locked for as long as its process lives.
    Writer,
    /// What is normal for each agent.
    History,
    /// A flag for the writer that has the run open.
    Flag,
    /// Any of these, before it is complete.
    Partial,
}

impl FileKind {
    const EXTENSIONS: [(Self, &str); 8] = [
        (Self::Held, "held"),
        (Self::Waiting, "waiting"),
        (Self::Urgent, "urgent"),
        (Self::Live, "live"),
        (Self::Writer, "writer"),
        (Self::History, "history"),
        (Self::Flag, "flag"),
        (Self::Partial, "partial"),
    ];

    pub(super) fn is_outbox(self) -> bool {
        matches!(self, Self::Waiting | Self::Urgent)
    }
}

/// `TIME-WRITER-NUMBER-COUNT-BYTES.KIND`. Names sort by kind, and then oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub(super) kind: FileKind,
    /// When the file was made, or when a held one expires, in Unix milliseconds.
    pub(super) time: u64,
    pub(super) writer: u64,
    /// Counts its writer's files.
    pub(super) number: u64,
    /// The spans of an outbox file, or the dropped runs of a segment.
    pub(super) count: u64,
    pub(super) bytes: u64,
}

impl Name {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.split_once('.')?;
        let (kind, _) = FileKind::EXTENSIONS
            .into_iter()
            .find(|(_, known)| *known == extension)?;
        let mut fields = stem.split('-');
        let mut next = |radix| u64::from_str_radix(fields.next()?, radix).ok();
        Some(Self {
            kind,
            time: next(10)?,
            writer: next(16)?,
            number: next(10)?,
            count: next(10)?,
            bytes: next(10)?,
        })
    }

    pub(super) fn has_expired_by(&self, time: u64) -> bool {
        self.kind == FileKind::Held && self.time <= time
    }

    /// What the file counts for against `limits.disk`: whole blocks, and its place in the directory.
    pub(super) fn footprint(&self) -> u64 {
        self.bytes.min(1 << 40).next_multiple_of(4096) + 256
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            time,
            writer,
            number,
            count,
            bytes,
        } = self;
        write!(
            f,
            "{time}-{writer:016x}-{number}-{count}-{bytes}.{}",
            FileKind::EXTENSIONS[*kind as usize].1
        )
    }
}

pub(super) fn now() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(super) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
