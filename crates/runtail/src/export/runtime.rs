//! A Tokio runtime of our own, so that export neither needs nor waits for the host's.

use std::mem;

use tokio::runtime::{Builder, Handle, Runtime};

use super::ExportError;
use super::quiet::Quiet;

/// Its threads make no spans, which would otherwise be exported in turn, without end.
pub(super) struct QuietRuntime {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl QuietRuntime {
    pub(super) fn start() -> Result<Self, ExportError> {
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(1)
            .thread_name("runtail-io")
            .on_thread_start(|| mem::forget(Quiet::enter()))
            .enable_all();
        // Tokio panics when the system refuses it a thread.
        let built = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.build()));
        let runtime = built
            .unwrap_or_else(|_| Err(std::io::Error::other("no thread is available")))
            .map_err(ExportError::Thread)?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for QuietRuntime {
    /// A plain drop would wait for name look-ups, and panic inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
