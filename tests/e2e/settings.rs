//! Where settings come from, and what a mistake in them says.

use runtail_tests::{Attributes, Pipeline, PipelineBuilder, Spans, chat, completed_run};

#[test]
fn the_builder_beats_the_environment_which_beats_the_file_which_beats_the_default() {
    let schema = |builder: PipelineBuilder| {
        let pipeline = builder.start();
        completed_run(&pipeline.agent("support"), chat);
        let spans = pipeline.finish();
        let keys = ["gen_ai.provider.name", "gen_ai.system", "llm.provider"];
        let step = spans.iter().find(|span| !span.is_root()).unwrap();
        keys.map(|key| step.get(key).is_some())
    };
    let file = || Pipeline::builder().toml("mapping = '1.36'");
    let environment = || file().env("RUNTAIL_MAPPING", "openinference");
    let code = environment().configure(|settings| settings.mapping = vec!["1.37".into()]);
    assert_eq!(schema(Pipeline::builder()), [true, false, false]);
    assert_eq!(schema(file()), [false, true, false]);
    assert_eq!(schema(environment()), [false, false, true]);
    assert_eq!(schema(code), [true, false, false]);
}

#[test]
fn the_environment_can_name_a_file_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my settings.toml");
    std::fs::write(
        &file,
        "\u{feff}mode = \"dry-run\"\r\n[keep]\r\nwarmup = 0\r\nbaseline = 0\r\n",
    )
    .unwrap();
    let pipeline = Pipeline::builder()
        .env("RUNTAIL_CONFIG", file.to_str().unwrap())
        .start();
    completed_run(&pipeline.agent("support"), chat);
    let spans = pipeline.finish();
    assert_eq!(
        spans.only("invoke_agent").text("runtail.keep.verdict"),
        Some("drop")
    );
}

#[test]
fn a_mistake_stops_set_up_and_is_named() {
    let toml = |text| Pipeline::builder().toml(text);
    let env = |name, value| Pipeline::builder().env(name, value);
    for (builder, named) in [
        (toml("[keep]\nbasline = 0.1"), "basline"),
        (toml("[keep]\nbaseline = 5"), "baseline"),
        (toml("[keep]\nalways = ['lop']"), "lop"),
        (toml("[keep]\nduration_over = 'soon'"), "duration_over"),
        (toml("[limits]\nmemory = 'lots'"), "memory"),
        (toml("mapping = '9.99'"), "9.99"),
        (env("RUNTAIL_MODE", "maybe"), "RUNTAIL_MODE"),
        (env("RUNTAIL_CONTENT", "some"), "RUNTAIL_CONTENT"),
        (
            env("RUNTAIL_CONFIG", "no-such-file.toml"),
            "no-such-file.toml",
        ),
        (
            env("OTEL_EXPORTER_OTLP_COMPRESSION", "zip"),
            "OTEL_EXPORTER_OTLP_COMPRESSION",
        ),
        (
            Pipeline::builder().configure(|settings| settings.keep.suspicious = f64::NAN),
            "keep.suspicious",
        ),
    ] {
        let error = builder
            .try_start()
            .err()
            .unwrap_or_else(|| panic!("{named} was accepted"));
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn the_manual_shows_the_real_defaults() {
    let (_, rest) = include_str!("../../docs/settings.md")
        .split_once("```toml\n")
        .unwrap();
    let shown: runtail::settings::Settings =
        toml::from_str(rest.split_once("```").unwrap().0).unwrap();
    assert_eq!(shown, runtail::settings::Settings::default());
}
