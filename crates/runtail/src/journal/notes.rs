//! The small JSON files that processes leave each other: what they have learnt, and flags.

use std::io;

use opentelemetry::TraceId;
use runtail_core::policy::Histories;
use runtail_core::sampler::Flag;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Journal;
use super::directory::Need;
use super::name::{FileKind, Name};

#[derive(Serialize, Deserialize)]
struct FlagRequest {
    trace_id: String,
    #[serde(flatten)]
    flag: Flag,
}

impl Journal {
    fn read_json<T: DeserializeOwned>(&self, name: &Name) -> Option<T> {
        serde_json::from_slice(&std::fs::read(self.directory.path_of(name)).ok()?).ok()
    }

    fn write_json(&self, kind: FileKind, writer: u64, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        self.directory.write(
            Name {
                writer,
                ..self.directory.new_name(kind, 0, json.len())
            },
            Need::Upkeep,
            &json,
        )
    }

    /// Adds to `histories` what is stored, and gives the files that it came from.
    pub(crate) fn load_histories(&self, histories: &mut Histories) -> Vec<Name> {
        let mut names = self.directory.list().unwrap_or_default();
        names.retain(|name| name.kind == FileKind::History);
        names
            .iter()
            .filter_map(|name| self.read_json(name))
            .for_each(|stored| histories.merge(stored));
        names
    }

    /// Stores `histories`, with what other processes have learnt meanwhile.
    pub(crate) fn save_histories(&self, mut histories: Histories) -> io::Result<()> {
        let merged = self.load_histories(&mut histories);
        self.write_json(FileKind::History, self.directory.writer, &histories)?;
        // Another process may be deleting the same ones.
        merged
            .iter()
            .for_each(|name| drop(self.directory.remove(name)));
        Ok(())
    }

    /// Leaves a flag for the process that has the run open.
    pub(crate) fn pass_flag(&self, writer: u64, trace_id: TraceId, flag: Flag) -> io::Result<()> {
        self.write_json(
            FileKind::Flag,
            writer,
            &FlagRequest {
                trace_id: trace_id.to_string(),
                flag,
            },
        )
    }

    /// Takes the flags that were left for this process, or for one that is gone.
    pub(crate) fn take_flags(&self, names: &[Name]) -> Vec<(TraceId, Flag)> {
        let is_anothers = |writer| {
            writer != self.directory.writer
                && names
                    .iter()
                    .any(|name| name.kind == FileKind::Writer && name.writer == writer)
        };
        let take = |name: &Name| {
            let request: Option<FlagRequest> = self.read_json(name);
            let FlagRequest { trace_id, flag } = self.directory.remove(name).ok().and(request)?;
            Some((TraceId::from_hex(&trace_id).ok()?, flag))
        };
        names
            .iter()
            .filter(|name| name.kind == FileKind::Flag && !is_anothers(name.writer))
            .filter_map(take)
            .collect()
    }
}
