//! Settings from the file and the environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use runtail_core::settings::{ContentLevel, InvalidSetting, Settings};
use serde::Deserialize;
use serde::de::IntoDeserializer;

use crate::SetupError;

/// Looks up an environment variable.
pub(crate) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A variable of `environment`, or of the process's own if there is none.
pub(crate) fn var(environment: Option<&HashMap<String, String>>, name: &str) -> Option<String> {
    match environment {
        Some(variables) => variables.get(name).cloned(),
        None => std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
    }
}

/// The settings that [`Runtail::from_env`](crate::Runtail::from_env) would use: the defaults, changed by
/// `file` or else the one that `RUNTAIL_CONFIG` names, and then by the environment.
pub fn load_settings(file: Option<&Path>) -> Result<Settings, SetupError> {
    load(file, &|name| var(None, name))
}

pub(crate) fn load(file: Option<&Path>, env: Env<'_>) -> Result<Settings, SetupError> {
    let var = |name: &str| {
        env(name)
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    let mut settings = Settings::default();
    // The standard variable is shared with other libraries, so a mapping that the file names wins.
    let wants_latest = var("OTEL_SEMCONV_STABILITY_OPT_IN").is_some_and(|list| {
        list.split(',')
            .any(|item| item.trim() == "gen_ai_latest_experimental")
    });
    let mut names_mapping = false;
    if let Some(path) = file
        .map(Path::to_owned)
        .or_else(|| var("RUNTAIL_CONFIG").map(PathBuf::from))
    {
        (settings, names_mapping) =
            read_file(&path).map_err(|problem| SetupError::File { path, problem })?;
    }
    if let Some(list) = var("RUNTAIL_MAPPING") {
        settings.mapping = list
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect();
    } else if wants_latest && !names_mapping {
        settings.mapping = vec!["latest".into()];
    }
    if let Some(mode) = var("RUNTAIL_MODE") {
        settings.mode = parse("RUNTAIL_MODE", &mode)?;
    }
    let level = match var("RUNTAIL_CONTENT") {
        Some(level) => Some(parse("RUNTAIL_CONTENT", &level)?),
        None => var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
            .and_then(|mode| standard_content_level(&mode)),
    };
    if let Some(level) = level {
        (settings.content.messages, settings.content.tools) = (level, level);
    }
    settings.content.redaction_key = var("RUNTAIL_REDACTION_KEY");
    settings.journal.dir = var("RUNTAIL_DIR")
        .map(PathBuf::from)
        .or(settings.journal.dir)
        .or_else(|| crate::journal::default_root(env));
    Ok(settings)
}

/// Other values, such as the `true` of older instrumentations, are not ours to judge and change nothing.
fn standard_content_level(mode: &str) -> Option<ContentLevel> {
    match mode.to_ascii_uppercase().as_str() {
        "SPAN_ONLY" | "SPAN_AND_EVENT" => Some(ContentLevel::Full),
        "NO_CONTENT" | "EVENT_ONLY" => Some(ContentLevel::Off),
        _ => None,
    }
}

fn parse<T: for<'de> Deserialize<'de>>(name: &str, value: &str) -> Result<T, InvalidSetting> {
    T::deserialize(value.to_ascii_lowercase().into_deserializer()).map_err(
        |error: serde::de::value::Error| InvalidSetting {
            key: name.into(),
            problem: error.to_string(),
        },
    )
}

/// The settings in a file, and whether they name a mapping.
fn read_file(path: &Path) -> Result<(Settings, bool), String> {
    let text = runtail_mapping::read_text(path).map_err(|error| error.to_string())?;
    let mut settings: Settings =
        toml::from_str(&text).map_err(|error| error.to_string().trim_end().to_owned())?;
    let names_mapping =
        toml::de::DeTable::parse(&text).is_ok_and(|table| table.get_ref().contains_key("mapping"));

    // Paths mean the same wherever the program is started.
    let folder = path.parent().unwrap_or(Path::new(""));
    for mapping in settings
        .mapping
        .iter_mut()
        .filter(|name| folder.join(name).is_file())
    {
        *mapping = folder.join(&mapping).to_string_lossy().into_owned();
    }
    for dir in settings
        .journal
        .dir
        .iter_mut()
        .chain(settings.content.store.as_mut().map(|store| &mut store.dir))
    {
        *dir = folder.join(&dir);
    }
    Ok((settings, names_mapping))
}
