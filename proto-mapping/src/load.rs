//! Finding and parsing mapping files.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::file::{File, spelling_fault};

macro_rules! built_in {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../mappings/", $name, ".toml")))),+]
    };
}

/// In order of trust: where a span states a fact twice, the earlier file's key is read.
const SOURCES: &[(&str, &str)] = &built_in![
    "runtail",
    "1.41",
    "latest",
    "1.37",
    "1.36",
    "openinference",
    "openllmetry",
    "vercel-ai",
    "pydantic-ai",
    "strands",
    "google-adk",
    "rig",
    "langfuse",
    "anthropic-sdk",
    "logfire"
];

pub(crate) const WRITABLE: &[&str] = &["1.36", "1.37", "1.41", "latest", "openinference"];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_EXTENDS: usize = 16;

pub(crate) static BUILT_IN: LazyLock<Vec<Arc<Parsed>>> = LazyLock::new(|| {
    let parse = |&(name, text): &(&str, &str)| Parsed::new(name.into(), text.into());
    let files = SOURCES.iter().map(parse).collect::<Result<_, _>>();
    files.unwrap_or_else(|error| unreachable!("tests load every built-in file: {error}"))
});

/// Why a mapping could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MappingError {
    /// No mapping was named.
    #[error("the list of mappings is empty")]
    Empty,
    /// The name is not that of a mapping that can be written, nor of a file that can be read.
    #[error("mapping `{name}` is not one of {}, and cannot be read as a file: {cause}", WRITABLE.join(", "))]
    NotFound {
        /// The name or path given.
        name: String,
        /// Why no file could be read.
        cause: std::io::Error,
    },
    /// The first file says nothing of spans, so no backend would recognise them.
    #[error(
        "{file} follows no convention: start it with `extends = \"1.41\"`, or give it `[spans]`"
    )]
    NoConvention {
        /// The file's path.
        file: String,
    },
    /// A file has a mistake.
    #[error("{file}, line {line}, `{key}`: {message}")]
    Invalid {
        /// The file's path.
        file: String,
        /// The line of the mistake, from 1.
        line: usize,
        /// The key or table on that line.
        key: String,
        /// What is wrong.
        message: String,
    },
}

pub(crate) struct Parsed {
    pub(crate) name: String,
    text: String,
    pub(crate) file: File,
}

impl Parsed {
    fn new(name: String, text: String) -> Result<Arc<Self>, MappingError> {
        let mut parsed = Self {
            name,
            text,
            file: File::default(),
        };
        parsed.file = toml::from_str(&parsed.text)
            .map_err(|error| parsed.invalid(error.span().unwrap_or(0..0), error.message()))?;
        let File {
            write, read, spell, ..
        } = &parsed.file;
        let in_write = write.iter().find_map(|(&fact, rules)| {
            Some((
                rules.span(),
                rules.get_ref().0.iter().find_map(|rule| rule.fault(fact))?,
            ))
        });
        let in_read = read.iter().find_map(|(&fact, rules)| {
            Some((
                rules.span(),
                rules.get_ref().0.iter().find_map(|rule| rule.fault(fact))?,
            ))
        });
        let in_spell = spell
            .iter()
            .flat_map(|(&fact, table)| table.iter().map(move |pair| (fact, pair)))
            .find_map(|(fact, (ours, theirs))| Some((theirs.span(), spelling_fault(fact, ours)?)));
        match in_write.or(in_read).or(in_spell) {
            Some((place, message)) => Err(parsed.invalid(place, message)),
            None => Ok(Arc::new(parsed)),
        }
    }

    pub(crate) fn invalid(&self, place: Range<usize>, message: &str) -> MappingError {
        let before = self.text.get(..place.start).unwrap_or_default();
        let line = before.matches('\n').count();
        let text = self.text.lines().nth(line).unwrap_or_default();
        let key = text.split('=').next().unwrap_or_default().trim();
        MappingError::Invalid {
            file: self.name.clone(),
            line: line + 1,
            key: key.chars().take(80).collect(),
            message: message.into(),
        }
    }
}

/// The file called `name`, then the one that it extends, and so on.
pub(crate) fn lineage(name: &str) -> Result<Vec<Arc<Parsed>>, MappingError> {
    let mut child = open(name, Path::new(""))?;
    let mut files = vec![Arc::clone(&child)];
    while let Some(parent) = &child.file.extends {
        if files.len() > MAX_EXTENDS {
            let message =
                format!("the files extend each other, or are more than {MAX_EXTENDS} deep");
            return Err(child.invalid(parent.span(), &message));
        }
        let folder = Path::new(&child.name).parent().unwrap_or(Path::new(""));
        child = open(parent.get_ref(), folder).map_err(|error| match error {
            MappingError::NotFound { .. } => child.invalid(parent.span(), &error.to_string()),
            _ => error,
        })?;
        files.push(Arc::clone(&child));
    }
    Ok(files)
}

fn open(name: &str, folder: &Path) -> Result<Arc<Parsed>, MappingError> {
    if WRITABLE.contains(&name)
        && let Some(file) = BUILT_IN.iter().find(|file| file.name == name)
    {
        return Ok(Arc::clone(file));
    }
    let path = folder.join(name);
    let text = read_text(&path).map_err(|cause| MappingError::NotFound {
        name: name.into(),
        cause,
    })?;
    Parsed::new(path.display().to_string(), text)
}

/// The text of a mapping or settings file: at most 1 MiB of UTF-8, or of UTF-16 with a byte order mark.
#[doc(hidden)]
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(std::io::Error::other("not UTF-8 text; save it as UTF-8")),
    }
}
