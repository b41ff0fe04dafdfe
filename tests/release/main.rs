//! What a release made public still compiles, and what it stored still opens.

mod caller;
mod stored;
