//! Static copies of texts that recur, since a static key or value costs nothing to put on a span.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use foldhash::fast::FixedState;

/// A model can invent names without end, so only so many of so many bytes are leaked.
const MAX_TEXTS: usize = 4096;
const MAX_NAME_LEN: usize = 96;
const CACHE_SLOTS: usize = 256;

static IS_FULL: AtomicBool = AtomicBool::new(false);

/// For the texts of a mapping file. Each distinct one is leaked once.
pub(crate) fn intern(text: &str) -> &'static str {
    static TEXTS: LazyLock<Mutex<HashSet<&str>>> = LazyLock::new(Mutex::default);
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    texts.get(text).copied().unwrap_or_else(|| {
        let leaked = &*Box::leak(text.into());
        texts.insert(leaked);
        IS_FULL.store(texts.len() >= MAX_TEXTS, Ordering::Relaxed);
        leaked
    })
}

/// For the name of an agent, a model or a tool.
#[inline]
pub(crate) fn recurring(name: &str) -> Cow<'static, str> {
    thread_local! {
        static CACHE: [Cell<[&'static str; 2]>; CACHE_SLOTS] = const { [const { Cell::new([""; 2]) }; CACHE_SLOTS] };
    }
    let slot = FixedState::default().hash_one(name) as usize % CACHE_SLOTS;
    CACHE.with(|cache| match cache[slot].get() {
        [known, _] | [_, known] if known == name => Cow::Borrowed(known),
        _ if name.len() > MAX_NAME_LEN || IS_FULL.load(Ordering::Relaxed) => name.to_owned().into(),
        [newer, _] => {
            let known = intern(name);
            cache[slot].set([known, newer]);
            Cow::Borrowed(known)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invented_names_come_back_unchanged_and_few_are_leaked() {
        let is_leaked = |number: &usize| {
            let name = format!("tool_{number}");
            let copy = recurring(&name);
            assert_eq!(copy, name);
            matches!(copy, Cow::Borrowed(_))
        };
        assert!((1..=MAX_TEXTS).contains(&(0..3 * MAX_TEXTS).filter(is_leaked).count()));
    }
}
