//! The released types that have every auto trait. A private field can take one of these away.

use std::panic::{RefUnwindSafe, UnwindSafe};

/// Checks the types in braces, which belong to the module before them.
macro_rules! auto_traits {
    ($($($module:ident)::+ { $($name:ident),+ $(,)? })+) => {$(
        const _: () = {
            use neutron_ovn_vpn_agent::$($module)::+::{$($name),+};
            traits! { [Send + Sync + Unpin + UnwindSafe + RefUnwindSafe] for $($name),+; }
        };
    )+};
}

auto_traits! {
    agent { Agent, Effect, Event, Options, Trace }
    config {
        Arguments, Config, Environment, IpsecDaemon, IpsecOptions, Kind, Origin, PlutoOptions, PortOptions,
        TemplatePaths,
    }
    config::ini { Entry, Fault, SyntaxError }
    config::options { Fallback, Spec }
    drivers { Driver, Site }
    drivers::strongswan { Driver }
    drivers::strongswan::algorithms { Suite }
    drivers::strongswan::charon { Installation }
    drivers::strongswan::diagnosis { Meaning }
    drivers::strongswan::vici { Client, Malformed, Message, Packet, Request, Section }
    logging { Facility, FileSettings, Handle, RateLimit, Rotation, Settings }
    model {
        AesMode, Cipher, Connection, ConnectionId, DaemonEvent, Depth, DhGroup, Dpd, DpdAction, Encapsulation,
        Established, ExternalAddresses, Hash, HostName, Identity, IkePolicy, IkeVersion, Initiator, Invalid,
        IpsecPolicy, Job, Labels, Lifetime, Listing, MacAddress, Observed, Order, Outcome, PeerAddress, Port,
        PortId, Protocol, Psk, Reason, Registration, Router, RouterId, RpcEvent, Service, ServiceId,
        ServiceReport, Settings, SouthboundEvent, Status, SubnetId, Subnets, SwitchEvent, Transit, Tunnel,
        Wanted,
    }
    model::snapshot { ConnectionState, LinkState, LinkStates, RouterState, Snapshot }
    namespace { Converged, DriftWatch, Launch, Namespace, Network }
    observe { Answer, Logs, Question }
    ovsdb {
        Error, InvalidRemote, PlugRequest, Remote, SouthboundSettings, Switch, SwitchPort, SwitchSettings,
        TlsFiles,
    }
    ovsdb::codec { Decoder, Message }
    restore { Store }
    retry { Backoff }
    router { Routers }
    rpc {
        Broker, Error, Failover, Layout, Login, Neutron, Settings, Tls, TlsVersion, TransportUrl,
        TransportUrlError,
    }
    rpc::wire { Reply, Request, Server, Unreadable }
    tls { Error, Identity, Trust, Version, Versions }
}
