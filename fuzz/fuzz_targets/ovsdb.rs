//! OVSDB framing gives the same messages however the stream is cut into reads.

#![no_main]

use bytes::BytesMut;
use neutron_ovn_vpn_agent::ovsdb::codec::{Decoder, Message};

/// The messages, and whether an error ended the stream.
fn decode(stream: &[u8], read_size: usize) -> (Vec<Message>, bool) {
    let (mut decoder, mut buffer, mut messages) = (Decoder::default(), BytesMut::new(), Vec::new());
    for read in stream.chunks(read_size) {
        buffer.extend_from_slice(read);
        while let Some(decoded) = decoder.decode(&mut buffer).transpose() {
            let Ok(message) = decoded else { return (messages, true) };
            messages.push(message);
        }
    }
    (messages, false)
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    assert_eq!(decode(stream, usize::MAX), decode(stream, 1 + stream.len() % 7));
});
