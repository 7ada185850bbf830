//! What leaves the process of prompts, replies, tool arguments and results.

mod absent;
mod canaries;
mod levels;
mod rebuilt;
#[path = "../../../proto-mapping/tests/mapping/schema.rs"]
mod schema;
mod store;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message as _;
use runtail::settings::{ContentLevel, StoreSettings};
use runtail::store::{Resolved, StoreReader, Unresolved};
use runtail::{Failure, Message, Reply, Run};
use runtail_core::otlp::SpanView;
use runtail_mapping::{Content, Mapping};
use runtail_tests::{Attributes, Pipeline, PipelineBuilder, Received};

const REFERENCE: &str = "runtail.content_ref";

/// Keeps every run, with all of its content at `level`.
fn with_content(level: ContentLevel) -> PipelineBuilder {
    Pipeline::builder().keep_all().configure(move |settings| {
        (settings.content.messages, settings.content.tools) = (level, level);
    })
}

/// Keeps every run, with its full content in a store.
fn with_store(dir: &Path) -> PipelineBuilder {
    let store = StoreSettings::new(dir, Duration::from_hours(24));
    with_content(ContentLevel::Full).configure(|settings| settings.content.store = Some(store))
}

/// Finishes, with more patience than a shutdown has for an unoptimised build on a busy machine.
fn deliver(pipeline: Pipeline) -> Vec<Received> {
    pipeline.flush(Duration::from_mins(10)).unwrap();
    pipeline.finish()
}

fn ask(run: &Run, history: &[Message], answer: &Message) {
    let chat = run.chat("openai", "gpt-4o-mini").messages(history);
    chat.call_sync(|| Ok::<_, Failure>(Reply::new(answer.clone())))
        .unwrap();
}

fn resolve(store: &StoreReader, span: &Received) -> Result<Resolved, Unresolved> {
    let (bytes, mapping) = (span.encode_to_vec(), Mapping::default());
    let view = SpanView::parse(&bytes).unwrap();
    store.resolve(&mapping, &view, mapping.read(&view).role)
}

/// What a span holds, or what it refers to if a store is given.
fn content_of(span: &Received, store: Option<&StoreReader>) -> Content {
    if let Some(store) = store {
        return resolve(store, span).unwrap().content;
    }
    assert_eq!(span.text(REFERENCE), None);
    let (bytes, mapping) = (span.encode_to_vec(), Mapping::default());
    let view = SpanView::parse(&bytes).unwrap();
    mapping.read_content(&view, mapping.read(&view).role)
}

/// The model calls of one run, in order.
fn steps(spans: &[Received]) -> Vec<&Received> {
    let mut steps: Vec<_> = spans
        .iter()
        .filter(|span| span.name.starts_with("chat"))
        .collect();
    steps.sort_by_key(|span| span.int("runtail.step"));
    steps
}

/// The encoded spans, as text to search.
fn exported(spans: &[Received]) -> String {
    let bytes: Vec<u8> = spans.iter().flat_map(|span| span.encode_to_vec()).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Every file under a directory, as text to search.
fn text_in(dir: &Path) -> String {
    let bytes: Vec<u8> = files_in(dir)
        .iter()
        .flat_map(|path| fs::read(path).unwrap_or_default())
        .collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
