//! A client for charon's Versatile IKE Control Interface.

mod client;
mod message;
mod request;

pub(crate) use client::MAX_REQUEST;
pub use client::{Client, Error, Packet};
pub(crate) use message::Fields;
pub use message::{Malformed, Message, Section};
pub use request::Request;
