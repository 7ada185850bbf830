//! The manual's Rust snippets, compiled as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
    };
}

pages! {
    content: "docs/content.md",
    export: "docs/export.md",
    getting_started: "docs/getting-started.md",
    providers: "docs/providers.md",
    recording: "docs/recording.md",
    journal: "docs/journal.md",
    readme: "README.md",
    settings: "docs/settings.md",
    mappings: "docs/mappings.md",
    replay: "docs/replay.md",
    sampling: "docs/sampling.md",
    metrics: "docs/metrics.md",
}
