//! What the targets share: the engine that parsed spans go on to.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use runtail_core::intake::Intake;
use runtail_core::otlp::{Batch, Origin, SpanView};
use runtail_core::parcel::{Inline, Parcel, Unpacker};
use runtail_core::sampler::{Sampler, Source};
use runtail_core::settings::ContentLevel::{Full, Off, Redacted};
use runtail_core::settings::Settings;
use runtail_mapping::Mapping;

/// Each way of treating content, with and without translation.
pub static INTAKES: LazyLock<[Intake; 3]> = LazyLock::new(|| {
    [
        (Off, Off, false),
        (Redacted, Off, false),
        (Full, Redacted, true),
    ]
    .map(|(messages, tools, translate)| {
        let mut settings = Settings::default();
        (settings.content.messages, settings.content.tools) = (messages, tools);
        settings.content.redaction_key = Some("fixed".into());
        settings.translate = translate;
        Intake::new(&settings, Mapping::load(&settings.mapping).unwrap(), None).unwrap()
    })
});

/// A relay's sampler, which is still warming up and so keeps every run.
pub fn sampler() -> Sampler {
    let source = Source::Receiver {
        grace: Duration::ZERO,
    };
    Sampler::new(
        &Settings::default(),
        INTAKES[0].reader.mapping.clone(),
        None,
        source,
        0,
    )
}

/// The request that the engine exports for these spans.
pub fn relay(intake: &Intake, spans: &[(Arc<Origin>, SpanView<'_>)]) -> Vec<u8> {
    let mut sampler = sampler();
    for (origin, span) in spans {
        assert!(
            intake
                .take(span, origin, |span| sampler.handle_end(span))
                .is_ok()
        );
    }
    while sampler.handle_time(2_000_000_000) {}
    sampler.handle_shutdown();
    std::iter::from_fn(|| sampler.outgoing.take_next())
        .flat_map(|parcel| unpack(&parcel))
        .collect()
}

/// The request that a parcel goes out as.
pub fn unpack(parcel: &Parcel) -> Vec<u8> {
    let (mapping, mut batch) = (&INTAKES[0].reader.mapping, Batch::default());
    assert!(Unpacker::new(parcel).fill(parcel, mapping, &mut Inline, &mut batch, usize::MAX));
    batch.to_request()
}
