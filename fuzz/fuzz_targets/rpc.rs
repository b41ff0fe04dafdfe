//! Anything from the broker, through the envelope to a request's answer or a listing.

#![no_main]

use neutron_ovn_vpn_agent::rpc::wire::{self, Reply, Request, Server};

fn receive(text: String) {
    if let Ok(request) = Request::parse(&text)
        && let (_, Some(answer)) = Server::new(true).handle(request)
    {
        assert!(Reply::parse(wire::open(answer.body, None).unwrap()).unwrap().ending);
    }
    let Ok(reply) = Reply::parse(text) else { return };
    for router in wire::read_listing(reply.result()).unwrap_or_default().routers.values() {
        for connection in router.connections.values() {
            assert!(router.services.contains_key(&connection.service));
            assert!(!connection.labels.extra.contains_key("psk"));
            // The cause goes into a log line.
            assert!(!connection.settings.as_ref().is_err_and(|why| why.0.contains(char::is_control)));
        }
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let compression: Option<&[u8]> = match body.first() {
        Some(b'x') => Some(b"application/x-gzip"),
        Some(b'B') => Some(b"application/x-bz2"),
        _ => None,
    };
    if let Ok(text) = wire::open(body.to_vec(), compression) {
        receive(text);
    }
});
