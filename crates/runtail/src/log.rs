//! runtail's own warnings.

use std::fmt;
use std::io::Write;

use tracing::subscriber::NoSubscriber;

/// Warns through `tracing`, or on standard error if nothing listens there.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    if tracing::dispatcher::get_default(|dispatcher| dispatcher.is::<NoSubscriber>()) {
        // A closed standard error is no reason to disturb the host.
        let _ = writeln!(std::io::stderr(), "runtail: {message}");
    } else {
        tracing::warn!(target: "runtail", "{message}");
    }
}
