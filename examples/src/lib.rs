//! Code that the example programs share with the tests.

pub mod parcels;
mod trajectory;

pub use trajectory::{Trajectory, Turn, load_airline, load_coding};
