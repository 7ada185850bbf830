//! The store's directory. Any number of processes can share one, with no lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::format::{Name, VERSION};

/// How the name of a file that is not a value yet, or no longer, begins.
pub(super) const TEMPORARY: &str = ".tmp-";

#[derive(Clone)]
pub(super) struct Files {
    root: PathBuf,
}

impl Files {
    pub(super) fn in_dir(dir: &Path) -> Self {
        Self {
            root: dir.join(VERSION),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn folder(&self, first_byte: u8) -> PathBuf {
        self.root.join(format!("{first_byte:02x}"))
    }

    pub(super) fn path(&self, name: Name) -> PathBuf {
        let name = name.to_string();
        self.root.join(&name[..2]).join(name)
    }

    /// The store's key. The first process to ask makes it, and any other finds out that it can write.
    pub(super) fn key(&self) -> io::Result<[u8; 32]> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        let (path, file) = (self.root.join("key"), temporary(&self.root, &key)?);
        if !path.exists() {
            file.as_file().sync_all()?;
            match file.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(lost.error);
                }
                _ => {}
            }
        }
        fs::read(&path)?.try_into().map_err(|_| {
            io::Error::other(format!(
                "{} is damaged; delete it, and a new one is made",
                path.display()
            ))
        })
    }

    /// Makes sure that the file is there, whole, and marked as used just now.
    pub(super) fn put(&self, name: Name, bytes: &[u8]) -> io::Result<()> {
        let path = self.path(name);
        // In this order: a sweep that takes the file away after it was touched puts it back.
        if touch(&path)
            .and_then(|()| fs::read(&path))
            .is_ok_and(|found| found == bytes)
        {
            return Ok(());
        }
        let file = temporary(path.parent().unwrap_or(&self.root), bytes)?;
        file.persist(&path).map(drop).map_err(|failed| failed.error)
    }
}

fn touch(path: &Path) -> io::Result<()> {
    File::options()
        .write(true)
        .open(path)?
        .set_modified(SystemTime::now())
}

/// A file that only its owner can read, in a folder that is made if need be.
fn temporary(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let create = || {
        tempfile::Builder::new()
            .prefix(TEMPORARY)
            .tempfile_in(folder)
    };
    let mut file = create().or_else(|_| {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(folder)?;
        create()
    })?;
    file.write_all(bytes)?;
    Ok(file)
}
