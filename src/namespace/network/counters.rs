//! Reads what the kernel has counted in a namespace.

use std::{collections::BTreeMap, fs, io};

use anyhow::Result;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::counting::{TABLE, counted_by};
use crate::{
    model::{Counters, Discard, Router, RouterId},
    namespace::{
        netlink::{self, attribute},
        netns::{Namespace, on_own_thread},
    },
};

const NFT_MSG_GETOBJ: u16 = 10 << 8 | 19;
/// A request and each reply begin with four bytes, of which the first is the family: `inet`.
const FAMILY_HEADER: [u8; 4] = [1, 0, 0, 0];
const NFTA_OBJ_NAME: u16 = 2;
const NFTA_OBJ_DATA: u16 = 4;
const NFTA_COUNTER_BYTES: u16 = 1;
const NFTA_COUNTER_PACKETS: u16 = 2;

/// One thread visits all the namespaces. A router that has none has counted nothing.
pub async fn read(routers: Vec<RouterId>) -> Result<BTreeMap<RouterId, Result<Counters>>> {
    let visit = |router| match Namespace::open_any(router)? {
        Some(namespace) => namespace.enter().and_then(|()| Ok(read_here()?)),
        None => Ok(Counters::default()),
    };
    on_own_thread(move || Ok(routers.into_iter().map(|router| (router, visit(router))).collect())).await
}

fn read_here() -> io::Result<Counters> {
    // A kernel may be built without these statistics.
    let errors = fs::read_to_string("/proc/thread-self/net/xfrm_stat").unwrap_or_default();
    let mut counters = Counters { discards: ipsec_discards(&errors), ..Counters::default() };
    for Named { name, bytes, packets } in named_counters()? {
        if let Ok(discard) = name.parse() {
            counters.discards.insert(discard, packets);
        } else if let Some((id, is_inbound)) = counted_by(&name) {
            let totals = counters.connections.entry(id).or_default();
            if is_inbound {
                (totals.bytes_in, totals.packets_in) = (bytes, packets);
            } else {
                (totals.bytes_out, totals.packets_out) = (bytes, packets);
            }
        }
    }
    Ok(counters)
}

/// Returns whether the calling thread's namespace has any of the agent's counters, and so its rules.
pub(super) fn exist() -> io::Result<bool> {
    Ok(named_counters()?.iter().any(|counter| counter.name == Discard::ClearOut.as_str()))
}

/// Returns a script that deletes the counters, in the calling thread's namespace, of connections that have gone.
pub(super) fn removal_of_strays(router: &Router) -> io::Result<String> {
    let is_stray = |counter: &Named| {
        counted_by(&counter.name).is_some_and(|(id, _)| !router.connections.contains_key(&id))
    };
    let strays = named_counters()?.into_iter().filter(is_stray);
    Ok(strays.map(|counter| format!("delete counter inet {TABLE} {}\n", counter.name)).collect())
}

struct Named {
    name: String,
    bytes: u64,
    packets: u64,
}

fn named_counters() -> io::Result<Vec<Named>> {
    let read = |object: &Vec<u8>| {
        let attributes = object.get(FAMILY_HEADER.len()..)?;
        let data = attribute(attributes, NFTA_OBJ_DATA)?;
        let number = |kind| attribute(&data, kind)?.try_into().ok().map(u64::from_be_bytes);
        let name =
            String::from_utf8_lossy(&attribute(attributes, NFTA_OBJ_NAME)?).trim_end_matches('\0').into();
        Some(Named { name, bytes: number(NFTA_COUNTER_BYTES)?, packets: number(NFTA_COUNTER_PACKETS)? })
    };
    Ok(netlink::dump(NETLINK_NETFILTER, NFT_MSG_GETOBJ, &FAMILY_HEADER)?.iter().filter_map(read).collect())
}

/// The names are those of the kernel's `Documentation/networking/xfrm_proc.rst`.
fn ipsec_discards(xfrm_stat: &str) -> BTreeMap<Discard, u64> {
    let mut discards = BTreeMap::new();
    for (name, count) in xfrm_stat.lines().filter_map(|line| line.split_once(char::is_whitespace)) {
        let discard = match name {
            "XfrmInStateSeqError" => Discard::Replay,
            "XfrmInStateProtoError" => Discard::Integrity,
            "XfrmInNoStates" | "XfrmOutNoStates" => Discard::NoState,
            "XfrmInNoPols" | "XfrmInTmplMismatch" => Discard::NoPolicy,
            _ => Discard::Other,
        };
        *discards.entry(discard).or_default() += count.trim().parse().unwrap_or(0);
    }
    discards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_errors_are_summed_by_cause() {
        let text = "XfrmInError \t1\nXfrmInNoStates  \t2\nXfrmInStateSeqError\t4\nXfrmOutNoStates \t8\n";
        assert_eq!(
            ipsec_discards(text),
            [(Discard::Replay, 4), (Discard::NoState, 10), (Discard::Other, 1)].into()
        );
    }
}
