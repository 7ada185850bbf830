//! Which runs are kept.

mod head;
mod quality;
mod rules;
