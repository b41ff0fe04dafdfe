//! A client for charon's Versatile IKE Control Interface.

mod client;
mod message;
mod request;

pub use client::{Client, Error, Packet};
pub use message::{Malformed, Message, Section};
pub use request::Request;
