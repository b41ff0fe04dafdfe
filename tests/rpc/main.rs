//! The RPC link against a real RabbitMQ, with the real oslo.messaging as its peer.
//!
//! It needs Debian's `rabbitmq-server`, `openssl`, and the Python of `$NEUTRON` (`/opt/neutron`).
//! The cluster test is slow: `cargo test --test rpc -- --ignored`.

mod agent;
mod oslo;
mod rabbit;

mod calls;
mod cluster;
mod faults;
mod layouts;
mod tls;
