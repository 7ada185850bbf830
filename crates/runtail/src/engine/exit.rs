//! Shutting down when the process exits without dropping its guard, as `std::process::exit` does.
//! Otherwise the next start would take that exit for a crash.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{process, thread};

use super::{Engine, Patience};

/// Longer than any shutdown, unless the exiting thread holds one of its locks.
const LONGEST: Duration = Duration::from_secs(35);

/// Each engine, and the process that has its threads: a forked child has none.
static ENGINES: Mutex<Vec<(u32, Weak<Engine>)>> = Mutex::new(Vec::new());

// The C library only stores the function, and calls it once.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

pub(super) fn watch(engine: &Arc<Engine>) {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| _ = atexit(shut_down_all));
    let mut engines = ENGINES.lock().unwrap_or_else(PoisonError::into_inner);
    engines.retain(|(_, engine)| engine.strong_count() > 0);
    engines.push((process::id(), Arc::downgrade(engine)));
}

extern "C" fn shut_down_all() {
    let Ok(engines) = ENGINES.try_lock() else {
        return;
    };
    let running = engines
        .iter()
        .filter(|(owner, _)| *owner == process::id())
        .filter_map(|(_, engine)| engine.upgrade());
    // On new threads, since this one's thread-locals are gone.
    let start = |engine: Arc<Engine>| {
        thread::Builder::new()
            .spawn(move || engine.shutdown(Patience::WhileProgressing))
            .ok()
    };
    let shutdowns: Vec<_> = running
        .filter(|engine| engine.outcome.get().is_none())
        .filter_map(start)
        .collect();
    let began = Instant::now();
    while !shutdowns.iter().all(thread::JoinHandle::is_finished) && began.elapsed() < LONGEST {
        thread::sleep(Duration::from_millis(2));
    }
}
