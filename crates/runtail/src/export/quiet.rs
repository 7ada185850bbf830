//! Keeping the spans that exporting makes from being exported in turn, without end.

use std::cell::Cell;

use opentelemetry::{Context, ContextGuard};

thread_local! {
    static EXPORTING: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, this thread's spans are not recorded.
///
/// Suppressing telemetry is not enough: a `tracing` span with no parent, such as h2 has for a connection,
/// starts from an empty context and passes that on. So the processor also asks [`is_exporting`].
pub(super) struct Quiet {
    _suppressed: ContextGuard,
    was_exporting: bool,
}

impl Quiet {
    pub(super) fn enter() -> Self {
        Self {
            _suppressed: Context::enter_telemetry_suppressed_scope(),
            was_exporting: EXPORTING.replace(true),
        }
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        EXPORTING.set(self.was_exporting);
    }
}

/// Whether this thread is working for an exporter.
#[inline]
pub(crate) fn is_exporting() -> bool {
    EXPORTING.get()
}
