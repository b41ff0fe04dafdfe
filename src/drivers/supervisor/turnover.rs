//! Tells a rekey from a tunnel that ended and began again, and when each SA last carried a packet. No I/O.
//!
//! Both daemons number their children in rising order. So a list that is out of date, or that misses an SA while
//! the daemon is busy with it, shows no new number, and counts as neither.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use crate::{
    drivers::{
        selection::Selection,
        state::{Child, State, Traffic},
    },
    model::{ConnectionId, Notice, SaDetails},
};

/// Daemons give whole seconds, so two readings of one time can differ by this much.
const ROUNDING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Turnover {
    /// The highest number of a child that any list or line has shown. It is `None` before the first list.
    highest: Option<u64>,
    connections: BTreeMap<ConnectionId, Run>,
    flows: BTreeMap<Traffic, Flow>,
    notices: Vec<Notice>,
}

/// What is known of a connection that has had a child.
struct Run {
    newest: u64,
    /// If it has only children above this number, there was a time when it had none.
    break_after: Option<u64>,
}

/// The children that carry the same traffic, one after the other.
struct Flow {
    newest: u64,
    ike: u64,
    /// The bytes in and out of each child, as last listed.
    bytes: Vec<(u64, [u64; 2])>,
    details: SaDetails<Instant>,
}

impl Turnover {
    pub fn installed(&mut self, child: u64) {
        self.highest = self.highest.map(|highest| highest.max(child));
    }

    /// A rekey ends its old SA too, but only after the new one has been made.
    pub fn ending(&mut self, id: ConnectionId) {
        if let Some(run) = self.connections.get_mut(&id) {
            run.break_after = run.break_after.or(self.highest);
        }
    }

    pub fn note(&mut self, selection: &Selection, state: &State, now: Instant) {
        self.connections.retain(|&id, _| selection.wants(id));
        self.note_breaks(state);
        let mut before = mem::take(&mut self.flows);
        for (traffic, children) in state.by_traffic() {
            let Some(&newest) = children.iter().max_by_key(|child| child.id) else { continue };
            let mut flow = before.remove(&traffic).unwrap_or_else(|| Flow::new(&traffic, newest));
            for (is_ike, is_new) in [(false, newest.id > flow.newest), (true, newest.ike > flow.ike)] {
                self.notices.extend(is_new.then_some(Notice::Rekeyed { connection: traffic.owner, is_ike }));
            }
            flow.note_newest(newest, now);
            flow.note_packets(&children, self.highest.is_some(), now);
            let run = Run { newest: 0, break_after: None };
            let run = self.connections.entry(traffic.owner).or_insert(run);
            run.newest = run.newest.max(newest.id);
            self.flows.insert(traffic, flow);
        }
        // The pairs of one connection share their IKE SA, and a daemon that is not asked must not fill the list.
        self.notices.dedup();
        self.highest = state.children.iter().map(|child| child.id).chain(self.highest).max().or(Some(0));
    }

    fn note_breaks(&mut self, state: &State) {
        for (&id, run) in &mut self.connections {
            let Some(oldest) = state.children_of(id).map(|child| child.id).min() else {
                run.break_after = Some(run.newest);
                continue;
            };
            if run.break_after.take().is_some_and(|last| oldest > last) {
                self.notices.push(Notice::Interrupted(id));
                self.flows.retain(|traffic, _| traffic.owner != id);
            }
        }
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        mem::take(&mut self.notices)
    }

    pub fn sas(&self) -> BTreeMap<ConnectionId, Vec<SaDetails<Instant>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (traffic, flow) in &self.flows {
            all.entry(traffic.owner).or_insert_with(|| Vec::with_capacity(1)).push(flow.details.clone());
        }
        all
    }
}

impl Flow {
    fn new(traffic: &Traffic, newest: &Child) -> Self {
        let details = SaDetails {
            local_subnets: traffic.local.clone(),
            peer_subnets: traffic.remote.clone(),
            peer_address: None,
            next_rekey: None,
            last_packet_in: None,
            last_packet_out: None,
        };
        Self { newest: newest.id, ike: newest.ike, bytes: Vec::new(), details }
    }

    /// A daemon rounds the time to a rekey down, the starter's even to hours, so the latest estimate is the best.
    fn note_newest(&mut self, child: &Child, now: Instant) {
        let estimate = child.rekey_in.and_then(|seconds| now.checked_add(Duration::from_secs(seconds)));
        if child.id > self.newest || estimate > self.details.next_rekey.map(|known| known + ROUNDING) {
            self.details.next_rekey = estimate;
        }
        (self.newest, self.ike) = (self.newest.max(child.id), self.ike.max(child.ike));
        self.details.peer_address = child.peer;
    }

    /// Where the daemon does not say when, a count that has grown since an earlier list stands for now.
    fn note_packets(&mut self, children: &[&Child], has_earlier_list: bool, now: Instant) {
        let bytes = |child: &Child| [child.bytes_in, child.bytes_out];
        for child in children {
            let before =
                self.bytes.iter().find(|(id, _)| *id == child.id).map_or([0; 2], |&(_, bytes)| bytes);
            let lasts = [&mut self.details.last_packet_in, &mut self.details.last_packet_out];
            for (way, last) in
                lasts.into_iter().enumerate().filter(|&(way, _)| bytes(child)[way] > before[way])
            {
                let idle = child.idle[way].or(has_earlier_list.then_some(0));
                *last = idle.and_then(|seconds| now.checked_sub(Duration::from_secs(seconds))).max(*last);
            }
        }
        self.bytes = children.iter().map(|child| (child.id, bytes(child))).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{drivers::state::Definition, model::examples::connection_id};

    fn list(turnover: &mut Turnover, children: Vec<Child>, now: Instant) {
        let selection = Selection { kept: [connection_id(1)].into(), ..Selection::default() };
        turnover.note(&selection, &State { children, ..State::default() }, now);
    }

    fn child(id: u64, ike: u64) -> Child {
        let definition = Definition::new(connection_id(1).to_string(), Vec::new(), Vec::new());
        Child { id, ike, definition, ..Child::default() }
    }

    /// In a story, digits are a list of children, `-` is an empty list, `+2` is the line that child 2 has been made,
    /// `x` is the line that an SA has ended, and `i` moves the children to a new IKE SA.
    fn told_of(story: &str) -> String {
        let (mut turnover, mut ike) = (Turnover::default(), 1);
        for step in story.split(' ') {
            let numbers = step.chars().filter_map(|digit| digit.to_digit(10)).map(u64::from);
            match &step[..1] {
                "x" => turnover.ending(connection_id(1)),
                "i" => ike += 1,
                "+" => numbers.for_each(|id| turnover.installed(id)),
                _ => list(&mut turnover, numbers.map(|id| child(id, ike)).collect(), Instant::now()),
            }
        }
        let word = |notice| match notice {
            Notice::Rekeyed { is_ike: true, .. } => "ike",
            Notice::Rekeyed { .. } => "rekey",
            _ => "break",
        };
        Vec::from_iter(turnover.take_notices().into_iter().map(word)).join(" ")
    }

    #[test]
    fn only_a_time_without_any_child_is_a_break() {
        let table = [
            ("- 1 1", ""),
            ("1 +2 x 2", "rekey"),
            ("1 12 x 2", "rekey"),
            ("1 i x 1 2", "ike rekey"),
            ("1 - 1", ""),
            ("1 2 1 2", "rekey"),
            ("1 - 2", "break"),
            ("1 x +2 i 2", "break"),
            ("1 x +2 x +3 3", "break"),
        ];
        for (story, expected) in table {
            assert_eq!(told_of(story), expected, "{story}");
        }
    }

    #[test]
    fn a_packets_time_is_the_daemons_or_else_that_of_a_list_and_outlives_a_rekey() {
        let (mut turnover, start) = (Turnover::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut lasts_after = |child, now| {
            list(&mut turnover, vec![child], at(now));
            let sa = &turnover.sas()[&connection_id(1)][0];
            [sa.last_packet_in, sa.last_packet_out]
        };
        let first = Child { bytes_in: 84, bytes_out: 84, idle: [Some(4), None], ..child(1, 1) };
        assert_eq!(lasts_after(first.clone(), 10), [Some(at(6)), None]);
        assert_eq!(lasts_after(Child { bytes_out: 168, ..first }, 20), [Some(at(6)), Some(at(20))]);
        assert_eq!(lasts_after(child(2, 1), 30), [Some(at(6)), Some(at(20))]);
    }
}
