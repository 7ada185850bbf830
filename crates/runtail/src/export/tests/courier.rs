use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use opentelemetry::{SpanId, TraceId};
use runtail_core::otlp::{Batch, SpanWriter};

use super::{batch, numbers};
use crate::export::Courier;
use crate::export::courier::{Failure, Outcome, Transport};

struct Rule<F>(F);

impl<F: FnMut(&Batch) -> Outcome + Send> Transport for Rule<F> {
    fn send(&mut self, batch: &Arc<Batch>) -> Outcome {
        self.0(batch)
    }

    fn describe(&self) -> String {
        "a rule".into()
    }
}

/// A courier whose receiver fails as `rule` says, and the numbers of the spans that it takes.
fn courier(
    mut rule: impl FnMut(usize) -> Option<Failure> + Send + 'static,
) -> (Courier, Receiver<u64>) {
    let (taken, arrived) = channel();
    let transport = Rule(move |batch: &Batch| match rule(batch.request_len()) {
        Some(failure) => Outcome::Failed(failure, "no".into()),
        None => {
            numbers(batch)
                .into_iter()
                .for_each(|number| taken.send(number).unwrap());
            Outcome::ACCEPTED
        }
    });
    (Courier::new(transport), arrived)
}

#[test]
fn a_refused_size_is_split_in_order_and_remembered() {
    let (mut courier, arrived) = courier(|len| (len > 20_000).then_some(Failure::TooLarge));
    let delivery = courier.deliver(batch([1000; 500]));
    assert_eq!(
        (delivery.delivered, delivery.shortened, delivery.rejected),
        (500, 0, 0)
    );
    assert!(arrived.try_iter().eq(1..=500));
    assert!((10_000..=20_000).contains(&courier.batch_limit()));
}

#[test]
fn only_the_span_that_cannot_fit_is_shortened() {
    let (mut courier, arrived) = courier(|len| (len > 20_000).then_some(Failure::TooLarge));
    let delivery = courier.deliver(batch([15_000, 300_000, 15_000]));
    assert_eq!(
        (delivery.delivered, delivery.shortened, delivery.rejected),
        (3, 1, 0)
    );
    assert!(arrived.try_iter().eq(1..=3));
}

#[test]
fn a_receiver_that_finds_everything_too_large_blocks_nothing() {
    let (mut courier, _arrived) = courier(|_| Some(Failure::TooLarge));
    let delivery = courier.deliver(batch([5000; 4]));
    assert_eq!((delivery.delivered, delivery.rejected), (0, 4));
    assert!(delivery.setback.is_none());
    assert_eq!(courier.batch_limit(), 1 << 20);
}

#[test]
fn a_setback_returns_just_the_spans_not_taken() {
    let mut requests = 0;
    let (mut courier, arrived) = courier(move |_| {
        requests += 1;
        [Some(Failure::TooLarge), None, Some(Failure::Wait(None))][requests - 1]
    });
    let delivery = courier.deliver(batch([1000; 10]));
    let mut all = Vec::from_iter(arrived.try_iter());
    assert_eq!(all.len(), delivery.delivered);
    assert!(delivery.delivered > 0);
    all.extend(numbers(&delivery.setback.unwrap().undelivered));
    assert!(all.into_iter().eq(1..=10));
}

#[test]
fn throttling_that_looks_like_size_cuts_nothing_and_teaches_nothing() {
    let (mut courier, _arrived) = courier(|_| Some(Failure::PerhapsTooLarge { else_wait: true }));
    let sent = batch([500_000, 100, 100]);
    let undelivered = courier.deliver(sent.clone()).setback.unwrap().undelivered;
    assert!(undelivered.to_request() == sent.to_request());
    assert_eq!(courier.batch_limit(), 1 << 20);
}

#[test]
fn a_server_that_hangs_up_on_large_requests_gets_smaller_ones() {
    let (mut courier, arrived) = courier(|len| (len > 200_000).then_some(Failure::HungUp));
    let mut waiting = batch([10_000; 100]);
    for _ in 0..2 {
        waiting = courier.deliver(waiting).setback.unwrap().undelivered;
    }
    assert_eq!(courier.deliver(waiting).delivered, 100);
    assert!(arrived.try_iter().eq(1..=100));
}

/// Two spans for each trace, numbered as their trace is.
fn traces(count: u64) -> Batch {
    let (mut batch, origin) = (Batch::default(), Arc::default());
    for number in (1..=count).chain(1..=count) {
        let (mut span, trace_id) = (Vec::new(), TraceId::from(u128::from(number)));
        SpanWriter(&mut span).ids(trace_id, SpanId::from(number), SpanId::INVALID);
        batch.push(&origin, &span);
    }
    batch
}

fn failing_on_trace(bad: u64, failure: Failure) -> Courier {
    Courier::new(Rule(move |batch: &Batch| {
        match numbers(batch).contains(&bad) {
            true => Outcome::Failed(failure, "no".into()),
            false => Outcome::ACCEPTED,
        }
    }))
}

/// How many setbacks there were, and how many spans the last attempt delivered and dropped.
fn see_through(courier: &mut Courier, mut batch: Batch) -> (usize, usize, usize) {
    for setbacks in 0..100 {
        let delivery = courier.deliver(batch);
        match delivery.setback {
            Some(setback) => batch = setback.undelivered,
            None => return (setbacks, delivery.delivered, delivery.rejected),
        }
    }
    panic!("the batch blocks all behind it");
}

#[test]
fn an_invalid_trace_takes_no_other_with_it() {
    for bad in [1, 777, 2000] {
        let mut courier = failing_on_trace(bad, Failure::Invalid);
        assert_eq!(see_through(&mut courier, traces(2000)), (0, 3998, 2));
    }
}

#[test]
fn a_receiver_that_finds_everything_invalid_is_not_asked_about_each_trace() {
    let (asked, requests) = channel();
    let (mut courier, _arrived) = courier(move |_| {
        asked.send(()).unwrap();
        Some(Failure::Invalid)
    });
    assert_eq!(see_through(&mut courier, traces(2000)), (0, 0, 4000));
    assert_eq!(requests.try_iter().count(), 33);
}

#[test]
fn a_trace_that_breaks_the_receiver_is_dropped_alone_and_sooner_the_next_time() {
    let mut courier = failing_on_trace(7, Failure::Fault);
    assert_eq!(see_through(&mut courier, traces(50)), (10, 98, 2));
    assert_eq!(see_through(&mut courier, traces(50)), (1, 98, 2));
}
