//! The drivers, and strongSwan's parts.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt::{Debug, Display},
    future::Ready,
    io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use bytes::Bytes;
use neutron_ovn_vpn_agent::{
    config::IpsecOptions,
    drivers::{
        Driver, Events, Observations, Site,
        strongswan::{
            self,
            algorithms::{self, Suite},
            charon::{self, Installation},
            diagnosis::{self, Meaning},
            vici::{Client, Error, Malformed, Message, Packet, Request, Section},
        },
    },
    model::*,
    namespace::Namespace,
};
use tokio::sync::mpsc::UnboundedSender;

use super::{any, awaits, yields};

structs! {
    Site { job: &Job, namespace: &Namespace, directory: &Path, may_start: bool, is_new: bool }
    Suite { cipher: String, key_bits: Option<u16>, integrity: String, prf: String, group: String }
}

enums! {
    Meaning {
        Chatter, Initiating, InitiatedBy(IpAddr), Established, AskingForChild(ConnectionId), Retransmit(u32),
        Failed(Reason), Other,
    }
    Error { Io(io::Error), Closed, Silent, Refused(&'static str, String), Malformed(Malformed) }
    Packet { Reply(Message), Unknown, Log(Message), Event(Message) }
}

// Two of the variants hold types that a caller cannot name, but whose methods it can call.
const _: fn(Driver, &Site, RouterId) = |driver, site, router| match driver {
    Driver::StrongSwan(inner) => {
        let _ = Driver::StrongSwan(std::convert::identity::<strongswan::Driver>(inner));
    }
    Driver::Starter(inner) => {
        awaits::<Result<Option<Observations>>>(inner.converge(site));
        inner.forget(router);
    }
    Driver::Libreswan(inner) => {
        awaits::<Result<Option<Observations>>>(inner.converge(site));
        inner.forget(router);
    }
};

const _: fn() = || {
    let _: UnboundedSender<(RouterId, DaemonEvent)> = any::<Events>();
    let _: BTreeMap<ConnectionId, Observed> = any::<Observations>();
    let _: PathBuf = any::<Installation>().programs;
    yields::<Cow<str>>(any::<Section>().list("name"));
    yields::<(Cow<str>, Section)>(any::<Section>().sections());
    yields::<Cow<str>>(any::<Section>().names());
};

functions! {
    Driver::new(&IpsecOptions, Events) -> Result<Driver>;
    Driver::forget(&Driver, RouterId) -> ();
    strongswan::Driver::new(&IpsecOptions, Events) -> Result<strongswan::Driver>;
    strongswan::Driver::forget(&strongswan::Driver, RouterId) -> ();

    algorithms::cipher_keyword(Cipher) -> String;
    algorithms::cipher_name(Cipher) -> String;
    algorithms::hash_words(Hash) -> (&'static str, &'static str, &'static str);
    algorithms::group_words(DhGroup) -> (&'static str, &'static str);
    algorithms::ike_proposal(&IkePolicy) -> String;
    algorithms::ipsec_proposal(&IpsecPolicy) -> String;
    algorithms::check(&Settings) -> Result<(), Invalid>;
    algorithms::check_available(&Settings, &BTreeSet<String>) -> Result<(), Invalid>;
    Suite::follows_ike(&Suite, &IkePolicy) -> bool;
    Suite::follows_ipsec(&Suite, &IpsecPolicy, IkeVersion) -> bool;

    Installation::find() -> Result<Installation>;
    Installation::has_plugin(&Installation, &str) -> bool;
    charon::run_directory(&Path) -> PathBuf;
    diagnosis::meaning(&str) -> Meaning;
    diagnosis::begins_liveness_check(&str) -> bool;

    Error::means_dead(&Error) -> bool;
    Client::is_drained(&Client) -> bool;
    Message::decode(Bytes) -> Result<Message, Malformed>;
    Message::root(&Message) -> Section;
    Section::text(Section, &str) -> Cow<str>;
    Section::parsed(Section, &str) -> Option<u64>;
    Section::section(Section, &str) -> Option<Section>;
    Request::with(Request, &str, u32) -> Request;
    Request::with_bytes(Request, &str, &[u8]) -> Request;
    Request::with_list(Request, &str, Vec<IpAddr>) -> Request;
    Request::with_section(Request, &str, Request) -> Request;
    Request::bytes(&Request) -> &[u8];
}

async_functions! {
    Driver::converge(&Driver, &Site) -> Result<Option<Observations>>;
    strongswan::Driver::converge(&strongswan::Driver, &Site) -> Result<Option<Observations>>;
    Site::clear(&Site) -> Result<()>;
    Installation::start(&Installation, &Site, &Path) -> Result<Client>;

    Client::connect(&Path) -> Result<Client, Error>;
    Client::deaf_during(Client, Ready<()>) -> Result<Client, Error>;
    Client::command(&mut Client, &'static str, &Request) -> Result<Message, Error>;
    Client::list(&mut Client, &'static str, &'static str) -> Result<Vec<Message>, Error>;
    Client::subscribe(&mut Client, &'static str) -> Result<(), Error>;
    Client::send(&mut Client, &'static str, &Request) -> Result<(), Error>;
    Client::receive(&mut Client) -> Result<Packet, Error>;
}

constants! {
    algorithms::MAX_PAIRS: usize;
}

traits! {
    [Send + Sync + Unpin] for Client, Driver, Installation, Message, Packet, Request, Site, strongswan::Driver;
    [Clone + Debug + Default + Display + PartialEq] for Suite;
    [Debug + PartialEq] for Meaning;
    [std::error::Error + Send + Sync + From<io::Error> + From<Malformed>] for Error;
    [std::error::Error + Copy + Eq] for Malformed;
    [Debug] for Message;
    [Copy] for Section;
    [Default] for Request;
}
