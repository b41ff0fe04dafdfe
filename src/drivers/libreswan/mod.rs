//! Libreswan 4 and 5: one pluto for each router, driven with its own `addconn` and `whack`.

mod diagnosis;
mod dialect;
mod pluto;
mod status;

pub use pluto::Pluto;
