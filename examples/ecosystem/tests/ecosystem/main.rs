//! The layer and the examples, against a model server on loopback.

mod layer;
mod manual;
mod programs;
mod replay;
mod rig;

use std::sync::{Arc, Mutex};

use runtail::{Message, Part, Reply, Role, RunSummary, ToolCall, Usage};
use runtail_tests::{Pipeline, PipelineBuilder, Received};

/// A reply with text, for 100 tokens in (40 of them cached) and 10 out.
fn says(text: &str) -> Reply {
    counted(Message::assistant(text))
}

/// A reply that looks an order up, with the same counts.
fn looks_up(order: u64, call_id: &str) -> Reply {
    let call = ToolCall::new(runtail_ecosystem::TOOL, format!(r#"{{"id":{order}}}"#));
    counted(Message::new(
        Role::Assistant,
        vec![Part::ToolCall(call.with_id(call_id))],
    ))
}

fn counted(message: Message) -> Reply {
    Reply::new(message)
        .with_model("gpt-4o-mini-2024-07-18")
        .with_usage(Usage::new(100, 10).with_cache_read(40))
}

/// A client that no proxy variable can send off loopback.
fn direct_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// A pipeline that keeps everything, and the runs that it has judged.
struct Observed {
    pipeline: Pipeline,
    runs: Arc<Mutex<Vec<RunSummary>>>,
}

impl Observed {
    fn start() -> Self {
        Self::with(Pipeline::builder())
    }

    fn with(builder: PipelineBuilder) -> Self {
        let runs = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&runs);
        let builder =
            builder.with(|it| it.on_run(move |run, _| seen.lock().unwrap().push(run.clone())));
        Self {
            pipeline: builder.keep_all().start(),
            runs,
        }
    }

    fn finish(self) -> (Vec<RunSummary>, Vec<Received>) {
        let spans = self.pipeline.finish();
        (std::mem::take(&mut self.runs.lock().unwrap()), spans)
    }

    #[track_caller]
    fn only_run(self) -> (RunSummary, Vec<Received>) {
        let (mut runs, spans) = self.finish();
        assert_eq!(runs.len(), 1, "{runs:#?}");
        (runs.remove(0), spans)
    }
}

/// The run as a reader of the exported spans sees it.
fn read_back(spans: &[Received]) -> RunSummary {
    use prost::Message;
    use runtail_core::otlp::{Origin, SpanView};
    use runtail_core::summary::{Ending, Reader, Tally};
    use runtail_mapping::Mapping;

    let reader = Reader {
        mapping: Mapping::load(&[Mapping::DEFAULT]).unwrap(),
        prices: runtail_core::cost::Prices::new(Default::default()),
    };
    let mut spans = spans.to_vec();
    spans.sort_by_key(|span| span.end_time_unix_nano);
    let mut tally = Tally::new(runtail::TraceId::from_hex(&spans[0].trace_hex()).unwrap());
    for span in &spans {
        let bytes = span.span.encode_to_vec();
        let view = SpanView::parse(&bytes).unwrap();
        let origin = Origin {
            scope: span.scope.encode_to_vec(),
            ..Origin::default()
        };
        tally.add(
            &reader.read(&view, &origin, &reader.mapping.read(&view)),
            &span.name,
        );
    }
    tally.summary(Ending::Inferred)
}
