//! The file that `--out` names.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::{NamedTempFile, TempPath};

use crate::Global;
use crate::input::Inputs;

/// A file that takes the place of any older one only when it is [finished](Self::finish).
pub(crate) struct OutFile {
    file: BufWriter<File>,
    path: PathBuf,
    /// A device or a pipe is written directly, and has none.
    draft: Option<TempPath>,
}

impl OutFile {
    /// Refuses a path that the command also reads.
    pub(crate) fn create(path: &Path, inputs: &Inputs, global: &Global) -> Result<Self> {
        if path == Path::new("-") {
            bail!("--out needs a file name, because standard output has the results");
        }
        let settings = global
            .config
            .clone()
            .or(std::env::var_os("RUNTAIL_CONFIG").map(Into::into));
        let is_settings =
            |file| path.is_file() && same_file::is_same_file(file, path).unwrap_or(false);
        if inputs.contains(path)? || settings.is_some_and(is_settings) {
            bail!(
                "{} is an input; choose another file for --out",
                path.display()
            );
        }
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            let file = BufWriter::new(File::create(path)?);
            return Ok(Self {
                file,
                path: path.into(),
                draft: None,
            });
        }
        // A link keeps pointing where it did.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let (file, draft) = NamedTempFile::new_in(path.parent().unwrap_or(&path))?.into_parts();
        Ok(Self {
            file: BufWriter::new(file),
            path,
            draft: Some(draft),
        })
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let flushed = self.file.flush();
        drop(self.file);
        flushed
            .and_then(|()| {
                self.draft
                    .map_or(Ok(()), |draft| Ok(draft.persist(&self.path)?))
            })
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Write for OutFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let named =
            |error| io::Error::other(format!("cannot write {}: {error}", self.path.display()));
        self.file.write(bytes).map_err(named)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
