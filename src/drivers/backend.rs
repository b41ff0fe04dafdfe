//! What the supervisor needs of an IPsec daemon. A back end translates, and decides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;

use super::{
    context::Home,
    events::EventSource,
    selection::{Refusals, Running, Selection},
    state::{Child, Definition, State},
};
use crate::{
    model::{ConnectionId, Invalid, Job, Settings, Tunnel},
    namespace::Priority,
};

pub trait Backend: Send + Sync + 'static {
    /// The daemon's name, for messages.
    const DAEMON: &str;
    const ABILITIES: Abilities;
    /// What `render` hands to `start` and `load`.
    type Configuration: Send + Sync;
    type Events: EventSource;

    /// Refuses what the daemon cannot do, however it is built or configured.
    fn check(tunnel: &Tunnel) -> Result<(), Invalid>;
    /// Returns whether the child was negotiated with the algorithms and the mode of the settings.
    fn follows_policy(child: &Child, settings: &Settings) -> bool;

    /// Returns how to outrank the daemon's policies, or `None` if it flushes the kernel's SAs when it starts.
    fn inherited_priority(&self) -> Option<Priority>;
    /// Returns whether a daemon with this program and these libraries is certain to have been built without IKEv1.
    fn lacks_ikev1(_code: &[&Path]) -> bool {
        false
    }
    /// Returns whether a daemon with this program and these libraries does without the kernel's ESP.
    fn encrypts_by_itself(_code: &[&Path]) -> bool {
        false
    }
    /// Returns text that starts with the running daemon's version.
    fn version(&self, home: &Home) -> impl Future<Output = Result<String>> + Send;
    /// Returns `None` if the daemon is dead. Any error but `Silent` is the agent's own, and no reason to replace it.
    fn list(&self, home: &Home) -> impl Future<Output = Result<Option<State>>> + Send;
    /// Returns those `Running::ike_name`s that the daemon has loaded, if it uses them.
    fn loaded_ike_names(&self, _home: &Home) -> impl Future<Output = Result<BTreeSet<String>>> + Send {
        async { Ok(BTreeSet::new()) }
    }
    fn render(
        &self,
        input: &RenderInput,
    ) -> impl Future<Output = Result<Rendered<Self::Configuration>>> + Send;
    /// Expects a directory that holds only the supervisor's record, and returns when the daemon answers.
    fn start(&self, home: &Home, with: &Self::Configuration) -> impl Future<Output = Result<()>> + Send;
    /// Asks a daemon that still answers to end, if a signal is not enough for that.
    fn shut_down(&self, _home: &Home) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
    /// Keeps whatever supervises a dead daemon from starting another, which would not inherit the SAs.
    fn prevent_restart(&self, _home: &Home) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
    fn load(
        &self,
        home: &Home,
        changes: &Changes<Self::Configuration>,
    ) -> impl Future<Output = Result<Loaded>> + Send;
    /// Takes out the connections that are not `wanted`, as far as that needs no file.
    fn unload(
        &self,
        home: &Home,
        state: &State,
        wanted: &Selection,
    ) -> impl Future<Output = Result<()>> + Send;
    /// Does not wait for any peer.
    fn end(&self, home: &Home, state: &State, endings: &Endings) -> impl Future<Output = Result<()>> + Send;
    /// Negotiates a successor for each SA, which carries on meanwhile. Does not wait for any peer.
    fn renew(&self, home: &Home, state: &State, sas: &[Sa]) -> impl Future<Output = Result<()>> + Send;
    /// Returns what the daemon said against the attempts that it would not begin. Does not wait for any peer.
    fn initiate(
        &self,
        home: &Home,
        state: &State,
        starts: &[Start],
    ) -> impl Future<Output = Result<Refusals>> + Send;
    fn events(&self, home: &Home) -> impl Future<Output = Result<Self::Events>> + Send;
}

#[derive(Debug, thiserror::Error)]
#[error("the IPsec daemon does not answer")]
pub struct Silent;

/// A list of SAs that cannot be read must never pass for an empty one, or working tunnels would be ended.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub &'static str);

impl Unreadable {
    /// `version` is text that starts with the daemon's version.
    pub fn blaming(self, daemon: &str, version: Option<&str>) -> anyhow::Error {
        let version = version.map_or("of unknown version".into(), plain_version);
        anyhow::anyhow!("cannot read the SAs of {daemon} {version}, so they are left as they are: {self}")
    }
}

/// Returns the version at the start of what a daemon has said.
pub fn plain_version(said: &str) -> String {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || ".+-~".contains(*c);
    said.chars().take_while(is_plain).take(32).collect()
}

/// How daemons differ, as far as a decision depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub interface: Interface,
    /// Loading a connection again ends its SAs.
    pub loading_ends_sas: bool,
    /// SAs bear the names of `Running`, unless they were taken over. Any other name is then a leftover, whereas
    /// an operator's template may define tunnels that are none of the API's.
    pub names_have_digests: bool,
    /// The daemon can tell what it was last given, so each full pass lets the back end compare.
    pub knows_what_it_loaded: bool,
    /// Each exchange raises an event at once, so the SAs need not be listed to learn that they are unchanged.
    pub reports_every_exchange: bool,
    /// The daemon retransmits until the agent applies the connection's DPD timeout.
    pub needs_dpd_timeout: bool,
    /// An IKE SA has one exchange of ours at a time, so one that is ignored holds up all others.
    pub queues_exchanges: bool,
    /// The daemon takes a part of the subnets that it offers, and shows which.
    pub narrows: bool,
    /// Connections whose timers differ would each get an IKE SA.
    pub timers_part_ike_sas: bool,
    /// Several connections can have SAs for the same subnets, of which the newest sends.
    pub holds_redundant_sas: bool,
}

/// How the daemon gets its connections. Each way has its own record file and logger names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    Vici,
    Files,
}

pub struct RenderInput<'a> {
    pub home: &'a Home,
    pub job: &'a Job,
    pub selection: &'a Selection,
    /// A configuration that would cost one of these connections its definition is faulty.
    pub required: &'a BTreeSet<ConnectionId>,
}

#[derive(Default)]
pub struct Rendered<C> {
    pub configuration: C,
    pub digests: Digests,
    /// Why the templates cannot be used. The configuration is then the last good one.
    pub fault: Option<String>,
}

/// The digests of a rendered text. They are empty for a back end that has no text.
#[derive(Clone, Debug, Default)]
pub struct Digests {
    /// This part is read only when the daemon starts.
    pub setup: String,
    /// This part belongs to no connection.
    pub shared: String,
    pub whole: String,
    pub connections: BTreeMap<ConnectionId, String>,
}

/// The difference between what the daemon has and what it should have.
pub struct Changes<'a, C> {
    pub configuration: &'a C,
    pub selection: &'a Selection,
    /// These connections are new or changed.
    pub load: &'a BTreeSet<ConnectionId>,
    /// The definitions that belong to no connection have changed too.
    pub load_shared: bool,
    /// These definitions are to go, those of changed connections included.
    pub unload: &'a [String],
}

#[derive(Default)]
pub struct Loaded {
    /// The daemon has these definitions, but `list` does not show them.
    pub unlisted: Vec<Definition>,
    /// What the daemon said against connections. It counts only for those that are left with no definition.
    pub refusals: Refusals,
}

/// What is to end, said in two ways: some daemons end single SAs, and others whole connections.
#[derive(Debug, Default, PartialEq)]
pub struct Endings {
    pub sas: BTreeSet<Sa>,
    pub connections: BTreeSet<ConnectionId>,
}

/// An SA, by the daemon's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sa {
    Ike(u64),
    Child(u64),
}

/// One definition to negotiate.
pub struct Start<'a> {
    /// This is `None` for a connection that is only kept.
    pub running: Option<&'a Running>,
    pub definition: &'a Definition,
}
