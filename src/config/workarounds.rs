//! The workarounds for peers and the settings of the data path. An operator sets each for the chassis, for one peer
//! or for one connection.

use super::{
    Error, IpsecOptions,
    kind::{Kind, Value},
    values::{Setting, Values},
};
use crate::model::{ConnectionId, PeerAddress};

const SWITCH_NAMES: &str = "strict_proposals, split_narrowed_selectors, force_udp_encapsulation, \
    extended_sequence_numbers, hardware_offload or per_cpu_sas";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Workarounds {
    pub strict_proposals: bool,
    pub split_narrowed_selectors: bool,
    pub force_udp_encapsulation: bool,
    pub data_path: DataPath,
}

/// What an SA uses, if the daemon, the kernel and the peer have it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DataPath {
    pub extended_sequence_numbers: bool,
    pub hardware_offload: bool,
    pub per_cpu_sas: bool,
}

/// The lines of `[vpnagent] workarounds`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Exceptions(Vec<(Target, Switch, bool)>);

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Peer(PeerAddress),
    Connection(ConnectionId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Switch {
    StrictProposals,
    SplitNarrowedSelectors,
    ForceUdpEncapsulation,
    ExtendedSequenceNumbers,
    HardwareOffload,
    PerCpuSas,
}

impl Workarounds {
    pub fn of_chassis(options: &IpsecOptions, data_path: DataPath) -> Self {
        let &IpsecOptions { strict_proposals, split_narrowed_selectors, force_udp_encapsulation, .. } =
            options;
        Self { strict_proposals, split_narrowed_selectors, force_udp_encapsulation, data_path }
    }
}

/// These are the options' defaults, which the library's callers get.
impl Default for DataPath {
    fn default() -> Self {
        Self { extended_sequence_numbers: true, hardware_offload: false, per_cpu_sas: false }
    }
}

impl DataPath {
    pub(super) fn read(values: &Values) -> Self {
        let is_on = |name| values.get("vpnagent", name).is_on();
        Self {
            extended_sequence_numbers: is_on("extended_sequence_numbers"),
            hardware_offload: is_on("hardware_offload"),
            per_cpu_sas: is_on("per_cpu_sas"),
        }
    }
}

impl Exceptions {
    pub(super) fn read(setting: &Setting) -> Result<Self, Error> {
        let lines = setting.list().iter().flat_map(|value| value.lines());
        Self::parse(lines).map_err(|(expected, word)| setting.unexpected_item(expected, word))
    }

    /// The error has what was expected, and the word that stood there.
    fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Self, (&'static str, &'a str)> {
        let mut exceptions = Vec::new();
        for line in lines {
            let mut words = line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
            let Some(first) = words.next() else { continue };
            let target = first.parse().map(Target::Connection).or_else(|_| first.parse().map(Target::Peer));
            let target = target.map_err(|_| ("a peer's address or a connection's id first", first))?;
            words.peek().ok_or(("a workaround after the peer or connection", first))?;
            for word in words {
                let (name, value) = word.split_once('=').unwrap_or((word, ""));
                let switch = match name {
                    "strict_proposals" => Switch::StrictProposals,
                    "split_narrowed_selectors" => Switch::SplitNarrowedSelectors,
                    "force_udp_encapsulation" => Switch::ForceUdpEncapsulation,
                    "extended_sequence_numbers" => Switch::ExtendedSequenceNumbers,
                    "hardware_offload" => Switch::HardwareOffload,
                    "per_cpu_sas" => Switch::PerCpuSas,
                    _ => return Err((SWITCH_NAMES, word)),
                };
                let Some(Value::Boolean(is_on)) = Kind::Boolean.parse(value) else {
                    return Err(("NAME=true or NAME=false, with no spaces", word));
                };
                exceptions.push((target.clone(), switch, is_on));
            }
        }
        Ok(Self(exceptions))
    }

    /// A connection's own line beats its peer's, and a later line an earlier one.
    pub fn apply(&self, mut workarounds: Workarounds, id: ConnectionId, peer: &PeerAddress) -> Workarounds {
        for wanted in [Target::Peer(peer.clone()), Target::Connection(id)] {
            for &(_, switch, is_on) in self.0.iter().filter(|(target, ..)| *target == wanted) {
                match switch {
                    Switch::StrictProposals => workarounds.strict_proposals = is_on,
                    Switch::SplitNarrowedSelectors => workarounds.split_narrowed_selectors = is_on,
                    Switch::ForceUdpEncapsulation => workarounds.force_udp_encapsulation = is_on,
                    Switch::ExtendedSequenceNumbers => {
                        workarounds.data_path.extended_sequence_numbers = is_on
                    }
                    Switch::HardwareOffload => workarounds.data_path.hardware_offload = is_on,
                    Switch::PerCpuSas => workarounds.data_path.per_cpu_sas = is_on,
                }
            }
        }
        workarounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::options::{self, Fallback},
        model::examples::connection_id,
    };

    #[test]
    fn the_default_data_path_is_that_of_the_options() {
        let is_on = |name| options::find("vpnagent", name).unwrap().default == Fallback::Text("true");
        let of_options = DataPath {
            extended_sequence_numbers: is_on("extended_sequence_numbers"),
            hardware_offload: is_on("hardware_offload"),
            per_cpu_sas: is_on("per_cpu_sas"),
        };
        assert_eq!(DataPath::default(), of_options);
    }

    #[test]
    fn a_connection_beats_its_peer_which_beats_the_chassis() {
        let text = format!(
            "{} strict_proposals=no\n\n2001:DB8::1 strict_proposals=true, split_narrowed_selectors=False",
            connection_id(1)
        );
        let exceptions = Exceptions::parse(text.lines()).unwrap();
        let chassis = Workarounds { split_narrowed_selectors: true, ..Workarounds::default() };
        let table = [
            (1, "2001:db8::1", (false, false)),
            (2, "2001:db8::1", (true, false)),
            (2, "198.18.0.1", (false, true)),
        ];
        for (n, peer, expected) in table {
            let found = exceptions.apply(chassis, connection_id(n), &peer.parse().unwrap());
            assert_eq!((found.strict_proposals, found.split_narrowed_selectors), expected, "{n} {peer}");
        }
    }

    #[test]
    fn a_faulty_line_names_its_word() {
        let table = [
            ("strict_proposals=true", "strict_proposals=true"),
            ("198.18.0.0/24 strict_proposals=true", "198.18.0.0/24"),
            ("198.18.0.1", "198.18.0.1"),
            ("198.18.0.1 strict=true", "strict=true"),
            ("198.18.0.1 strict_proposals = true", "strict_proposals"),
            ("198.18.0.1 strict_proposals=maybe", "strict_proposals=maybe"),
        ];
        for (line, word) in table {
            assert_eq!(Exceptions::parse(line.lines()).unwrap_err().1, word, "{line}");
        }
    }
}
