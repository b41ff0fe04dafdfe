//! Which connections can run, and which of two keys wins. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::record::{Record, settings_digest};
use crate::{
    config::{Exceptions, Workarounds},
    drivers::{
        backend::Abilities,
        selection::{Running, Selection, Spelling},
        spelling::Sent,
        state::State,
    },
    model::{ConnectionId, Identity, IkeVersion, Invalid, Job, Protocol, Router, Settings, Tunnel, Wanted},
};

/// A connection's claim to its two identities, the strongest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    KeyInUse,
    HasRun,
    New,
}

pub fn select(
    wanted: &BTreeMap<ConnectionId, Wanted>,
    router: &Router,
    record: &Record,
    loaded_ike_names: &BTreeSet<String>,
    abilities: Abilities,
    check: impl Fn(&Tunnel) -> Result<(), Invalid>,
) -> Selection {
    let mut selection = Selection { salt: record.salt.clone(), ..Selection::default() };
    let mut candidates = Vec::new();
    for (&id, wanted) in wanted {
        let Wanted::Run(tunnel) = wanted else {
            selection.kept.insert(id);
            continue;
        };
        let mut running = Running::new(&record.salt, id, tunnel.clone());
        running.is_outdated =
            !record.has(id, &settings_digest(&running.child_name, &tunnel.settings, abilities));
        if let Some(connection) = router.connections.get(&id) {
            running.sent = Sent::of(tunnel, &connection.labels);
        }
        candidates.push((id, running));
    }
    // A second spelling must not be another connection's identity, or one key would open both.
    let typed: BTreeSet<_> =
        candidates.iter().map(|(id, running)| (running.tunnel.peer_id().to_string(), *id)).collect();
    for (id, running) in &mut candidates {
        running.sent.peer.take_if(|text| typed.iter().any(|(other, owner)| other == text && owner != id));
    }
    candidates.sort_by_key(|(id, running)| {
        if !running.is_outdated || loaded_ike_names.contains(&running.ike_name) {
            Claim::KeyInUse
        } else if record.connections.contains_key(id) {
            Claim::HasRun
        } else {
            Claim::New
        }
    });
    for (id, mut running) in candidates {
        match check_either_spelling(&mut running, &check)
            .and_then(|()| running.tunnel.check_key_among(selection.tunnels()))
        {
            Ok(()) => {
                selection.running.insert(id, running);
            }
            Err(why) => selection.refuse(id, why),
        }
    }
    selection
}

/// A daemon that cannot be told an identity's type may still read the server's text, as under the Python agent.
fn check_either_spelling(
    running: &mut Running,
    check: impl Fn(&Tunnel) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let Err(why) = check(&running.tunnel) else { return Ok(()) };
    let mut settings = Settings::clone(&running.tunnel.settings);
    for (sent, typed) in
        [(&running.sent.local, &mut settings.local_id), (&running.sent.peer, &mut settings.peer_id)]
    {
        if sent.is_some() {
            *typed = Some(Identity::Name("any".into()));
        }
    }
    check(&Tunnel { settings: Arc::new(settings), ..running.tunnel }).map_err(|_| why)?;
    running.spelling = Spelling::AsSent;
    running.is_spelling_fixed = true;
    Ok(())
}

pub fn mark_loaded(selection: &mut Selection, previous: Option<&Selection>, state: &State) {
    for (id, running) in &mut selection.running {
        let was_running = previous.is_some_and(|previous| previous.running.contains_key(id));
        running.is_loaded = !running.is_outdated && (was_running || state.is_up(*id));
    }
}

pub fn set_ranks(selection: &mut Selection, job: &Job) {
    for (rank, (id, _)) in job.redundant().into_iter().enumerate() {
        if let Some(running) = selection.running.get_mut(&id) {
            running.rank = Some(rank);
        }
    }
}

/// The proposals and the encapsulation also concern the IKE SA, so all connections on one get the same.
pub fn set_workarounds(selection: &mut Selection, chassis: Workarounds, exceptions: &Exceptions) {
    let mut of_peer = BTreeMap::<_, Workarounds>::new();
    for (&id, running) in &mut selection.running {
        running.workarounds = exceptions.apply(chassis, id, &running.tunnel.settings.peer);
        let shared = of_peer.entry(running.ike_name.clone()).or_default();
        shared.strict_proposals |= running.workarounds.strict_proposals;
        shared.force_udp_encapsulation |= running.workarounds.force_udp_encapsulation;
    }
    for running in selection.running.values_mut() {
        let Workarounds { split_narrowed_selectors, data_path, .. } = running.workarounds;
        running.workarounds =
            Workarounds { split_narrowed_selectors, data_path, ..of_peer[&running.ike_name] };
    }
}

/// Takes back what a connection's protocols do not have. charon's own ESP would agree to extended sequence numbers,
/// and then fail to install the SA.
pub fn limit_data_path(selection: &mut Selection, is_esp_in_user_space: bool) {
    for running in selection.running.values_mut() {
        let (settings, data_path) = (&running.tunnel.settings, &mut running.workarounds.data_path);
        let is_v2 = settings.ike.version == IkeVersion::V2;
        data_path.hardware_offload &= settings.ipsec.protocol == Protocol::Esp && !is_esp_in_user_space;
        data_path.extended_sequence_numbers &= is_v2 && !is_esp_in_user_space;
        data_path.per_cpu_sas &= is_v2 && !is_esp_in_user_space;
    }
}

/// The unchanged connections that the daemon has accepted before.
pub fn in_service(selection: &Selection, record: &Record) -> BTreeSet<ConnectionId> {
    let was_accepted = |id| record.connections.get(id).is_some_and(|entry| entry.refusal.is_none());
    let unchanged = selection.running.iter().filter(|(_, running)| !running.is_outdated);
    unchanged.map(|(id, _)| id).filter(|id| was_accepted(*id)).copied().collect()
}

/// The last good configuration goes on serving the connections that have not changed, and no others.
pub fn refuse_outdated(selection: &mut Selection, why: &Invalid) {
    let outdated: Vec<_> = selection.running.extract_if(.., |_, running| running.is_outdated).collect();
    for (id, _) in outdated {
        selection.refuse(id, why.clone());
    }
}
