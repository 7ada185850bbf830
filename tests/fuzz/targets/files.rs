//! Files: journals, cases, and the trace files that the commands read.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../crates/runtail-cli/src/input/mod.rs"]
mod input;

use std::sync::LazyLock;

use runtail_core::journal::{self, Entries, Kind};
use runtail_core::otlp::{Part, wire};
use runtail_core::parcel::{Label, Parcel};
use runtail_fuzz::{INTAKES, sampler, unpack};
use runtail_replay::Case;
use tempfile::NamedTempFile;

/// In place of the program's own, which would print.
mod terminal {
    use indicatif::ProgressBar;

    pub(crate) fn warn(_: impl std::fmt::Display) {}

    pub(crate) fn byte_progress(_: Option<u64>) -> ProgressBar {
        ProgressBar::hidden()
    }

    pub(crate) fn trace_progress(_: usize) -> ProgressBar {
        ProgressBar::hidden()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_journal(bytes);
    if let Ok(case) = Case::read("case.toml", bytes) {
        case.totals();
    }
    read_traces(bytes);
});

fn read_journal(bytes: &[u8]) {
    // Otherwise no change would get past the checksums.
    let mut file = bytes.to_vec();
    journal::seal(&mut file);
    let (mut records, mut sketches, mut sampler) = (Vec::new(), Vec::new(), sampler());
    for (_, entry) in Entries::new(&file) {
        let (trace_id, payload) = (entry.header.trace_id, entry.payload());
        let parcel = |label, records: &[u8]| {
            Parcel::from_records(trace_id, Label::decode(label), records.into())
        };
        match entry.header.kind {
            Kind::Spans => records.extend_from_slice(payload),
            Kind::Open => {
                sketches.push(payload.to_vec());
                sampler.handle_resumed_stream(trace_id, payload);
            }
            Kind::Kept | Kind::Dropped => _ = unpack(&parcel(payload, &records)),
            Kind::Parcel => _ = unpack(&parcel(wire::bytes(payload, 1), wire::bytes(payload, 2))),
            Kind::Settled | Kind::Revived | Kind::End => {}
        }
    }
    let crashed = sampler.handle_crashed(&INTAKES[0].reader, 1.into(), records, &sketches);
    crashed.as_ref().map(unpack);
    sampler.handle_shutdown();
}

fn read_traces(bytes: &[u8]) {
    static FILE: LazyLock<NamedTempFile> =
        LazyLock::new(|| NamedTempFile::new_in("target").unwrap());
    std::fs::write(FILE.path(), bytes).unwrap();
    let inputs = input::Inputs {
        files: vec![FILE.path().into()],
    };
    let _ = inputs.read(|_, span| {
        Part::Span
            .validate(span.bytes)
            .expect("the commands are given only valid spans");
        Ok(())
    });
}
