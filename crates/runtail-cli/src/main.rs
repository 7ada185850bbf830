//! The `runtail` command.

fn main() {}
