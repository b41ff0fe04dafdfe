//! A URL that parses has brokers that can be dialled, and each reads back from its printed form.

#![no_main]

use neutron_ovn_vpn_agent::rpc::TransportUrl;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(url) = text.parse::<TransportUrl>() else { return };
    assert!(!url.brokers.is_empty() && !url.vhost.is_empty());
    for broker in url.brokers {
        assert!(broker.port != 0 && !broker.user.is_empty() && !broker.host.contains(char::is_control));
        let again: TransportUrl = format!("rabbit://{broker}").parse().unwrap();
        assert_eq!((&again.brokers[0].host, again.brokers[0].port), (&broker.host, broker.port));
    }
});
