//! Whose journal it is, and where that is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use opentelemetry::Key;
use opentelemetry_sdk::Resource;
use runtail_core::settings::{ContentLevel, Settings, StoreFallback, StoreSettings};
use serde::{Deserialize, Serialize};

use super::directory::{Directory, create_private_dirs, private_file};
use super::name::millis;
use crate::config::Env;

/// The format's version is in the path, so that no release misreads a later one's files.
const VERSION_DIR: &str = "journal-v1";
const FILE: &str = "service.json";
const VERDICTS: &str = "verdicts";

/// What a service last said about itself, for the commands that work on its journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) identity: Identity,
    /// Where it exports to, without credentials.
    pub(crate) destination: String,
    pub(crate) disk_bytes: u64,
    pub(crate) hold_ms: u64,
    /// The journal holds messages beside their spans, so whoever exports them needs the rest.
    #[serde(default)]
    pub(crate) mapping: Vec<String>,
    #[serde(default)]
    pub(crate) messages: ContentLevel,
    #[serde(default)]
    pub(crate) tools: ContentLevel,
    pub(crate) store: Option<Store>,
}

/// The content store that a service's spans refer to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Store {
    dir: String,
    retention_ms: u64,
    removes_on_failure: bool,
}

impl Store {
    pub(crate) fn settings(&self) -> StoreSettings {
        let mut settings = StoreSettings::new(&self.dir, Duration::from_millis(self.retention_ms));
        if self.removes_on_failure {
            settings.fallback = StoreFallback::Remove;
        }
        settings
    }
}

/// A path that means the same in another process.
fn absolute(path: &Path) -> String {
    let absolute = path::absolute(path);
    absolute.as_deref().unwrap_or(path).display().to_string()
}

/// The resource attributes that tell one service from another.
pub(crate) type Identity = BTreeMap<String, String>;

const NAMESPACE: &str = "service.namespace";
const NAME: &str = "service.name";
const ENVIRONMENT: &str = "deployment.environment.name";

/// Programs that give no name are told apart by their own.
pub(crate) fn identity(resource: &Resource) -> Identity {
    let get = |key: &'static str| {
        Some((
            key.to_owned(),
            resource.get(&Key::from_static_str(key))?.to_string(),
        ))
    };
    let mut identity: Identity = [NAMESPACE, NAME, ENVIRONMENT]
        .into_iter()
        .filter_map(get)
        .collect();
    if identity
        .get(NAME)
        .is_none_or(|name| name == "unknown_service")
    {
        let program = std::env::current_exe().unwrap_or_default();
        identity.insert(
            NAME.into(),
            format!(
                "unknown_service:{}",
                program.file_stem().unwrap_or_default().display()
            ),
        );
    }
    identity
}

/// The platform's directory for an application's state.
pub(crate) fn default_root(env: Env<'_>) -> Option<PathBuf> {
    let path = |name| {
        env(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let under_home = if cfg!(target_os = "macos") {
        "Library/Application Support"
    } else {
        ".local/state"
    };
    let state = path("XDG_STATE_HOME")
        .or_else(|| path("LOCALAPPDATA"))
        .or_else(|| Some(path("HOME")?.join(under_home)));
    Some(state?.join("runtail"))
}

impl Service {
    pub(crate) fn new(identity: Identity, destination: String, settings: &Settings) -> Self {
        let mapping = settings.mapping.iter().map(|name| match Path::new(name) {
            file if file.is_file() => absolute(file),
            _ => name.clone(),
        });
        let store = settings.content.store.as_ref().map(|store| Store {
            dir: absolute(&store.dir),
            retention_ms: millis(store.retention),
            removes_on_failure: store.fallback == StoreFallback::Remove,
        });
        Self {
            identity,
            destination,
            disk_bytes: settings.limits.disk,
            hold_ms: millis(settings.limits.hold),
            mapping: mapping.collect(),
            messages: settings.content.messages,
            tools: settings.content.tools,
            store,
        }
    }

    /// `[NAMESPACE/]NAME[@ENVIRONMENT]`.
    pub(crate) fn name(&self) -> String {
        let part = |before, key, after| {
            self.identity
                .get(key)
                .map(|text| format!("{before}{text}{after}"))
        };
        [
            part("", NAMESPACE, "/"),
            part("", NAME, ""),
            part("@", ENVIRONMENT, ""),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Every service that has a journal under `root`, by name.
    pub(crate) fn all(root: &Path) -> io::Result<Vec<Self>> {
        let mut services: Vec<Self> = match std::fs::read_dir(root.join(VERSION_DIR)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries?
                .filter_map(|entry| Self::read(&entry.ok()?.path()))
                .collect(),
        };
        services.sort_by_key(Self::name);
        Ok(services)
    }

    fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(directory.join(FILE)).ok()?).ok()
    }

    /// Its directory: a readable form of the name, and a hash that tells apart names that read the same.
    pub(super) fn path(&self, root: &Path) -> PathBuf {
        let name = self.name();
        let readable = name.chars().take(48).map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        });
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        root.join(VERSION_DIR)
            .join(format!("{}-{hash:016x}", readable.collect::<String>()))
    }

    /// Takes the lock that only one relay can have, for as long as the file stays open.
    pub(crate) fn lock_for_relay(&self, root: &Path) -> io::Result<File> {
        let path = self.path(root);
        create_private_dirs(&path)?;
        let file = private_file().open(path.join("relay"))?;
        file.try_lock()?;
        Ok(file)
    }

    /// What the last relay to stop cleanly knew of recent runs.
    pub(crate) fn read_verdicts(&self, root: &Path) -> Vec<u8> {
        std::fs::read(self.path(root).join(VERDICTS)).unwrap_or_default()
    }

    /// Only for the holder of the relay's lock.
    pub(crate) fn write_verdicts(&self, root: &Path, verdicts: &[u8]) -> io::Result<()> {
        let path = self.path(root).join(VERDICTS);
        replace(&path, &path.with_extension("partial"), verdicts)
    }

    pub(super) fn write(&self, directory: &Directory) -> io::Result<()> {
        if Self::read(&directory.path).as_ref() == Some(self) {
            return Ok(());
        }
        let partial = directory
            .path
            .join(format!("{FILE}.{:016x}", directory.writer));
        replace(
            &directory.path.join(FILE),
            &partial,
            &serde_json::to_vec(self)?,
        )
    }
}

/// A reader finds the old bytes or the new ones, never a part.
fn replace(path: &Path, partial: &Path, bytes: &[u8]) -> io::Result<()> {
    let written = private_file()
        .truncate(true)
        .open(partial)?
        .write_all(bytes);
    written
        .and_then(|()| std::fs::rename(partial, path))
        .inspect_err(|_| drop(std::fs::remove_file(partial)))
}
