//! The values that the modules pass to each other.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    iter::Empty,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use jiff::Timestamp;
use neutron_ovn_vpn_agent::model::{snapshot::*, *};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{any, yields};

// These say what Neutron asks for.
structs! {
    Listing { routers: BTreeMap<RouterId, Router>, statuses: BTreeMap<Uuid, Status>, partial: bool }
    Router { services: BTreeMap<ServiceId, Service>, connections: BTreeMap<ConnectionId, Connection> }
    Service { labels: Labels, admin_up: bool }
    Labels { project: String, name: String, extra: Arc<BTreeMap<String, String>> }
    Connection { service: ServiceId, labels: Labels, admin_up: bool, settings: Result<Arc<Settings>, Invalid> }
    Settings {
        external: ExternalAddresses,
        peer: PeerAddress,
        local_id: Option<Identity>,
        peer_id: Option<Identity>,
        psk: Psk,
        subnets: Subnets,
        initiator: Initiator,
        mtu: u16,
        dpd: Dpd,
        ike: IkePolicy,
        ipsec: IpsecPolicy,
    }
    ExternalAddresses { v4: Option<Ipv4Addr>, v6: Option<Ipv6Addr> }
    Dpd { action: DpdAction, interval: u32, timeout: u32 }
    IkePolicy { version: IkeVersion, aggressive: bool, cipher: Cipher, hash: Hash, group: DhGroup, lifetime: Lifetime }
    IpsecPolicy {
        protocol: Protocol,
        encapsulation: Encapsulation,
        cipher: Cipher,
        hash: Hash,
        group: DhGroup,
        lifetime: Lifetime,
    }
    Transit {
        external: Port,
        external_mtu: u32,
        default_gateways: Vec<IpAddr>,
        internal: Port,
        internal_segment: Option<Uuid>,
        gateway: Ipv4Addr,
    }
    Port { id: PortId, mac: MacAddress, addresses: Vec<IpNet> }
}

// These are a pass's input and output.
structs! {
    Job {
        id: RouterId,
        router: Arc<Router>,
        transit: Option<Arc<Transit>>,
        encap_ip: Option<IpAddr>,
        is_confirmed: bool,
        wanted: BTreeMap<ConnectionId, Wanted>,
        depth: Depth,
        orders: Vec<(ConnectionId, Order)>,
    }
    Tunnel { settings: Arc<Settings>, local: IpAddr, peer: IpAddr }
    Outcome { tunnels: Option<BTreeMap<ConnectionId, Observed>>, failure: Option<String> }
    Established {
        sa_count: usize,
        ike_algorithms: String,
        ipsec_algorithms: String,
        follows_policy: bool,
        nat_traversal: bool,
        bytes_in: u64,
        bytes_out: u64,
        missing_pairs: Vec<(IpNet, IpNet)>,
    }
}

// These are what the agent reports.
structs! {
    ServiceReport { id: ServiceId, status: Status, connections: BTreeMap<ConnectionId, Status> }
    Registration { chassis: String, hostname: String }
    Snapshot {
        version: String,
        host: String,
        ready: bool,
        problem: Option<String>,
        links: LinkStates,
        last_sync: Option<Timestamp>,
        heartbeat_lag: u64,
        routers: Vec<RouterState>,
        unlisted_routers: Vec<RouterId>,
    }
    LinkStates { ovs: LinkState, southbound: LinkState, rabbitmq: LinkState, neutron: LinkState }
    LinkState { up: bool, since: Timestamp, detail: Option<String> }
    RouterState { id: RouterId, problem: Option<String>, connections: Vec<ConnectionState> }
    ConnectionState {
        id: ConnectionId,
        service: ServiceId,
        project: String,
        name: String,
        peer: Option<String>,
        status: Status,
        reason: Option<Reason>,
        detail: Option<String>,
        advice: Option<String>,
        since: Timestamp,
        tunnel: Option<Established>,
    }
}

enums! {
    PeerAddress { Address(IpAddr), Name(HostName) }
    Identity { Address(IpAddr), Name(String), Email(String), DistinguishedName(String) }
    Initiator { BiDirectional, ResponseOnly }
    DpdAction { Hold, Clear, Restart, RestartByPeer, Disabled }
    IkeVersion { V1, V2 }
    Protocol { Esp, Ah, AhEsp }
    Encapsulation { Tunnel, Transport }
    Cipher { TripleDes, Aes { bits: u16, mode: AesMode } }
    AesMode { Cbc, Ctr, Ccm(u8), Gcm(u8) }
    Hash { Sha1, Sha256, Sha384, Sha512, AesXcbc, AesCmac }
    DhGroup {
        Modp1024, Modp1536, Modp2048, Modp3072, Modp4096, Modp6144, Modp8192, Ecp256, Ecp384, Ecp521,
        Modp1024s160, Modp2048s224, Modp2048s256, Ecp192, Ecp224, Brainpool224, Brainpool256, Brainpool384,
        Brainpool512, Curve25519,
    }

    Depth { Tunnels, Full }
    Wanted { Run(Tunnel), Keep }
    Order { Initiate { again: bool, split: bool }, Close }
    Observed { Up(Established), Down, Refused(Invalid) }
    Status { Active, Down, Error }
    Reason {
        Connecting, NoResponse, AuthenticationFailed, NoIkeProposal, NoEspProposal, SelectorsRefused, DeadPeer,
        WaitingForPeer, UnresolvedPeer, InvalidConfiguration, PortNotBound, Disabled, LocalFailure,
    }

    DaemonEvent { Changed, Settled, Stirred, Lost, Failed(ConnectionId, Reason), Logged(ConnectionId, String) }
    RpcEvent {
        Connected, Disconnected(String), Unattended(String), Updated(Option<RouterId>), Added(Vec<RouterId>),
        Removed(RouterId),
    }
    SouthboundEvent { Disconnected(String), Unregistered, Registered(Registration), Lapsed, Announced, Lag(u64) }
    SwitchEvent {
        Connected { encap_ip: Option<IpAddr> },
        Disconnected(String),
        Port { id: PortId, plugged: bool, bound: bool },
    }
}

functions! {
    RouterId(Uuid) -> RouterId;
    ServiceId(Uuid) -> ServiceId;
    ConnectionId(Uuid) -> ConnectionId;
    PortId(Uuid) -> PortId;
    SubnetId(Uuid) -> SubnetId;
    MacAddress([u8; 6]) -> MacAddress;
    Invalid(String) -> Invalid;
    Invalid::value(&str, &str) -> Invalid;
    owner(&str) -> Option<ConnectionId>;

    Listing::include(&mut Listing, &Listing) -> ();
    Router::enables(&Router, &Connection) -> bool;
    ExternalAddresses::facing(ExternalAddresses, IpAddr) -> Option<IpAddr>;
    HostName::as_str(&HostName) -> &str;
    Psk::new(&str) -> Result<Psk, Invalid>;
    Psk::expose(&Psk) -> &[u8];
    Identity::from_server(&str) -> Result<Option<Identity>, Invalid>;
    Cipher::aead_tag(Cipher) -> Option<u8>;
    Lifetime::seconds(Lifetime) -> u32;
    Lifetime::margin(Lifetime) -> u32;

    Subnets::new(Vec<IpNet>, Vec<IpNet>) -> Result<Subnets, Invalid>;
    Subnets::local(&Subnets) -> &[IpNet];
    Subnets::peer(&Subnets) -> &[IpNet];
    Subnets::is_ipv6(&Subnets) -> bool;
    Subnets::pair_count(&Subnets) -> usize;
    Subnets::enclose(&Subnets, &[IpNet], &[IpNet]) -> bool;
    selectors_cover(&[IpNet], &[IpNet], (IpNet, IpNet)) -> bool;

    Job::tunnels(&Job) -> Vec<Tunnel>;
    Job::subnets(&Job) -> Vec<Subnets>;
    Job::has_unknown_subnets(&Job) -> bool;
    Tunnel::local_id(&Tunnel) -> Identity;
    Tunnel::peer_id(&Tunnel) -> Identity;
    Tunnel::encapsulation(&Tunnel) -> Encapsulation;
    Tunnel::has_identities_of(&Tunnel, &Tunnel) -> bool;
    Tunnel::check_key_among(&Tunnel, Empty<(ConnectionId, &Tunnel)>) -> Result<(), Invalid>;

    Reason::status(Reason) -> Status;
    Reason::advice(Reason) -> &'static str;
    LinkStates::named(&LinkStates) -> [(&'static str, &LinkState); 4];
}

const _: fn() = || {
    yields::<Cipher>(Cipher::all());
    yields::<(IpNet, IpNet)>(any::<&Subnets>().pairs());
};

constants! {
    Subnets::MAX_PER_SIDE: usize;
}

/// Checks the enums whose variants are words of the API.
macro_rules! words {
    ($($name:ident),+) => {$(
        constants! { $name::ALL: &[$name]; }
        functions! { $name::as_str($name) -> &'static str; }
        traits! {
            [Copy + Debug + Ord + std::hash::Hash] for $name;
            [Display + FromStr<Err = Invalid> + Serialize + DeserializeOwned] for $name;
        }
    )+};
}

words!(DhGroup, DpdAction, Encapsulation, Hash, IkeVersion, Initiator, Protocol, Reason, Status);

traits! {
    [Clone + Debug + Send + Sync] for DaemonEvent, Job, Listing, Outcome, Snapshot, Transit;
    [Copy + Debug + Ord + std::hash::Hash] for ConnectionId, PortId, RouterId, ServiceId, SubnetId;
    [Copy + Debug + Ord] for Depth;
    [Copy + Debug + Eq] for AesMode, Cipher, Dpd, ExternalAddresses, IkePolicy, IpsecPolicy, Lifetime, MacAddress, Order;
    [Clone + Debug + Ord] for HostName, Identity;
    [Clone + Debug + Eq] for Established, Invalid, Labels, PeerAddress, Port, Registration, RpcEvent, ServiceReport,
        SouthboundEvent, Subnets, SwitchEvent, Transit;
    [Clone + Debug + PartialEq] for Connection, DaemonEvent, Job, Listing, Observed, Outcome, Psk, Router, Service,
        Settings, Tunnel, Wanted;
    [Clone + Debug] for ConnectionState, LinkState, LinkStates, RouterState;
    [Default] for Established, Labels, Listing, Outcome, Router;
    [Display + FromStr<Err = Invalid> + Serialize + DeserializeOwned] for Cipher, ConnectionId, Identity, MacAddress,
        PeerAddress, PortId, RouterId, ServiceId, SubnetId;
    [Serialize + DeserializeOwned] for Connection, ConnectionState, Dpd, Established, ExternalAddresses, IkePolicy,
        Invalid, IpsecPolicy, Labels, Lifetime, LinkState, LinkStates, Port, Psk, Router, RouterState, Service,
        Settings, Snapshot, Subnets, Transit;
    [std::error::Error] for Invalid;
    [TryFrom<u32, Error = Invalid>] for Lifetime;
    [TryFrom<(Vec<IpNet>, Vec<IpNet>), Error = Invalid> + Into<(Vec<IpNet>, Vec<IpNet>)>] for Subnets;
}
