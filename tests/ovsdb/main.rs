//! The OVSDB client, the heartbeat and TLS against real ovsdb-servers, each in a folder of its own.

mod cluster;
mod heartbeat;
mod southbound;
mod support;
mod switch;
mod tls;
