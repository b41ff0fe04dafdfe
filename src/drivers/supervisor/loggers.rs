//! The supervisor's logger names, which operators may have in `default_log_levels`.

/// Logs at a level, under the name that the back end's interface has for a part of the work.
macro_rules! log {
    ($level:ident, $backend:ty, $part:literal, $($message:tt)+) => {
        match <$backend>::ABILITIES.interface {
            $crate::drivers::backend::Interface::Vici => {
                tracing::$level!(target: concat!("neutron_ovn_vpn_agent::drivers::strongswan::", $part), $($message)+)
            }
            $crate::drivers::backend::Interface::Files => {
                tracing::$level!(target: concat!("neutron_ovn_vpn_agent::drivers::files::", $part), $($message)+)
            }
        }
    };
}

pub(super) use log;
