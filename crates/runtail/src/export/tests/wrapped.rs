use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::channel;

use opentelemetry::{Key, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use runtail_core::otlp::{Batch, Origin, field, put_attribute};

use super::{batch, batch_with_a_malformed_span, span};
use crate::Destination;
use crate::export::Courier;

struct Exporter<F> {
    resource: Resource,
    export: Mutex<F>,
}

impl<F> fmt::Debug for Exporter<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Exporter")
    }
}

impl<F: FnMut(&Resource, Vec<SpanData>) -> OTelSdkResult + Send> SpanExporter for Exporter<F> {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.export.lock()(&self.resource, spans)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.clone();
    }
}

fn wrap(
    timeout_millis: u32,
    export: impl FnMut(&Resource, Vec<SpanData>) -> OTelSdkResult + Send + 'static,
) -> Courier {
    let exporter = Exporter {
        resource: Resource::builder_empty().build(),
        export: Mutex::new(export),
    };
    let destination = Destination::exporter(|| Ok::<_, Infallible>(exporter));
    destination
        .open(&|_| Some(timeout_millis.to_string()))
        .unwrap()
}

#[test]
fn each_span_goes_out_under_its_own_resource() {
    let (seen, exported) = channel();
    let mut courier = wrap(0, move |resource, spans| {
        for span in spans {
            seen.send((
                span.span_context.span_id(),
                resource.get(&Key::new("number")),
            ))
            .unwrap();
        }
        Ok(())
    });
    let mut mixed = Batch::default();
    for number in 1..=3 {
        let mut origin = Origin::default();
        put_attribute(
            &mut origin.resource,
            field::resource::ATTRIBUTES,
            "number",
            &number.into(),
        );
        mixed.push(&Arc::new(origin), &span(number as u64, 10));
    }
    assert_eq!(courier.deliver(mixed).delivered, 3);
    let expected = (1..=3).map(|number| ((number as u64).into(), Some(Value::I64(number))));
    assert!(exported.try_iter().eq(expected));
}

#[test]
fn a_malformed_span_costs_only_itself() {
    let delivery = wrap(0, |_, _| Ok(())).deliver(batch_with_a_malformed_span());
    assert_eq!((delivery.delivered, delivery.rejected), (2, 1));
}

#[test]
fn an_unknown_error_loses_nothing() {
    let mut courier = wrap(0, |_, _| {
        Err(OTelSdkError::InternalFailure("the broker is down".into()))
    });
    let setback = courier.deliver(batch([10, 10])).setback.unwrap();
    assert_eq!(
        (&*setback.cause, setback.undelivered.span_count()),
        ("the broker is down", 2)
    );
}

#[test]
fn data_that_always_panics_the_exporter_blocks_nothing() {
    let mut courier = wrap(0, |_, spans| {
        assert_eq!(spans.len(), 1, "a fault in the exporter");
        Ok(())
    });
    for _ in 0..2 {
        assert_eq!(
            courier.deliver(batch([10, 10])).setback.unwrap().cause,
            "the exporter panicked"
        );
    }
    assert_eq!(courier.deliver(batch([10, 10])).rejected, 2);
    assert_eq!(courier.deliver(batch([10])).delivered, 1);
}

#[test]
fn a_blocked_exporter_is_a_setback_until_it_returns() {
    let (release, held) = channel::<()>();
    let mut courier = wrap(10, move |_, _| {
        let _ = held.recv();
        Ok(())
    });
    assert!(courier.deliver(batch([10])).setback.is_some());
    assert!(courier.flush().is_err());
    drop(release);
    let has_recovered = (0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        courier.deliver(batch([10])).delivered == 1
    });
    assert!(has_recovered);
}

#[test]
fn a_closure_that_fails_or_panics_is_an_error() {
    type Never = Exporter<fn(&Resource, Vec<SpanData>) -> OTelSdkResult>;
    let error = |build: fn() -> Result<Never, &'static str>| {
        Destination::exporter(build)
            .open(&|_| None)
            .err()
            .unwrap()
            .to_string()
    };
    assert!(error(|| Err("no token")).ends_with("no token"));
    assert!(error(|| panic!("a fault in the closure")).ends_with("it panicked"));
}
