//! Naming a long list in few words, such that similar lists share most of them.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

/// A list this short is left as it is.
const SHORT: usize = 16;
const AVERAGE_GROUP: u64 = 8;
const LARGEST_GROUP: usize = 32;

/// Shortens `items` by replacing stretches of it with the one item that `group` gives for each.
///
/// Stretches end where an item's hash says so, wherever in the list it is. A list that was added to,
/// cut or edited therefore differs from the one before in a number of groups that grows with the
/// logarithm of its length.
pub fn fold_list<T: Hash, E>(
    mut items: Vec<T>,
    mut group: impl FnMut(Vec<T>) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    // The last stretch of each level is likely to grow, so it is not worth a name yet.
    let mut tails = Vec::new();
    while items.len() > SHORT {
        let mut stretch = Vec::new();
        for item in std::mem::take(&mut items) {
            let is_boundary = FixedState::default()
                .hash_one(&item)
                .is_multiple_of(AVERAGE_GROUP);
            stretch.push(item);
            if (is_boundary && stretch.len() >= 4) || stretch.len() == LARGEST_GROUP {
                items.push(group(std::mem::take(&mut stretch))?);
            }
        }
        tails.push(stretch);
    }
    items.extend(tails.into_iter().rev().flatten());
    Ok(items)
}
