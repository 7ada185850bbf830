//! The processors that a team would otherwise use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opentelemetry::{Context, SpanId, TraceId};
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Sampler, SdkTracerProvider, Span, SpanData, SpanExporter, SpanProcessor,
};
use parking_lot::Mutex;
use runtail::Agent;

use super::trial::{Pipeline, Stack, Trial};

pub(super) fn head_sampler() -> Sampler {
    Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(0.01)))
}

#[derive(Debug)]
pub(super) struct Nothing;

impl SpanProcessor for Nothing {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, _: SpanData) {}

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

/// Spans that went into the batch processor's queue, and that have left it.
#[derive(Debug, Default)]
struct Queue {
    entered: AtomicUsize,
    left: AtomicUsize,
}

#[derive(Debug)]
struct Exporter(opentelemetry_otlp::SpanExporter, Arc<Queue>);

impl SpanExporter for Exporter {
    fn export(&self, batch: Vec<SpanData>) -> impl Future<Output = OTelSdkResult> + Send {
        self.1.left.fetch_add(batch.len(), Ordering::Relaxed);
        self.0.export(batch)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// The batch processor, behind the plainest tail sampler if there is a buffer.
#[derive(Debug)]
struct Processor {
    batch: BatchSpanProcessor,
    buffer: Option<Mutex<HashMap<TraceId, Vec<SpanData>>>>,
    queue: Arc<Queue>,
}

impl Processor {
    fn forward(&self, span: SpanData) {
        self.queue.entered.fetch_add(1, Ordering::Relaxed);
        self.batch.on_end(span);
    }
}

impl SpanProcessor for Processor {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let Some(buffer) = &self.buffer else {
            return self.forward(span);
        };
        let trace_id = span.span_context.trace_id();
        if span.parent_span_id != SpanId::INVALID {
            return buffer.lock().entry(trace_id).or_default().push(span);
        }
        let children = buffer.lock().remove(&trace_id);
        if u128::from_be_bytes(trace_id.to_bytes()).is_multiple_of(20) {
            children
                .into_iter()
                .flatten()
                .chain([span])
                .for_each(|span| self.forward(span));
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batch.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.batch.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batch.set_resource(resource);
    }
}

struct Stock {
    provider: SdkTracerProvider,
    queue: Arc<Queue>,
    _runtime: tokio::runtime::Runtime,
}

pub(super) fn start(
    trial: Trial,
    endpoint: &str,
) -> (Box<dyn Pipeline>, SdkTracerProvider, Option<Agent>) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime");
    let exporter = runtime.block_on(async {
        opentelemetry_otlp::SpanExporter::builder()
            .with_tonic()
            .with_endpoint(endpoint)
            .with_timeout(Duration::from_secs(60))
            .build()
    });
    let queue = Arc::new(Queue::default());
    let provider = SdkTracerProvider::builder().with_span_processor(Processor {
        batch: BatchSpanProcessor::builder(Exporter(
            exporter.expect("an exporter"),
            Arc::clone(&queue),
        ))
        .build(),
        buffer: (trial.stack != Stack::Stock).then(Mutex::default),
        queue: Arc::clone(&queue),
    });
    let provider = if trial.head_sampled {
        provider.with_sampler(head_sampler())
    } else {
        provider
    }
    .build();
    (
        Box::new(Stock {
            provider: provider.clone(),
            queue,
            _runtime: runtime,
        }),
        provider,
        None,
    )
}

impl Pipeline for Stock {
    fn pace(&self) {
        // The queue takes 2,048.
        while self
            .queue
            .entered
            .load(Ordering::Relaxed)
            .saturating_sub(self.queue.left.load(Ordering::Relaxed))
            > 1500
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn finish(self: Box<Self>) -> usize {
        self.provider
            .shutdown_with_timeout(Duration::from_secs(120))
            .expect("a clean shutdown");
        self.queue.entered.load(Ordering::Relaxed)
    }
}
