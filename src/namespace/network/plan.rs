//! The steps that turn the links, addresses and routes that exist into those that should. It does no I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::model::{MacAddress, Port, Transit};

/// This is the metric that the Python agent uses.
const LOCAL_ROUTE_METRIC: u32 = 100;
/// The kernel gives this metric to an IPv6 route that names none.
const IPV6_DEFAULT_METRIC: u32 = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub links: Vec<Link>,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: String,
    pub mac: Option<MacAddress>,
    pub mtu: u32,
    pub up: bool,
    /// The link has a carrier while something holds its other end.
    pub has_carrier: bool,
    pub veth: bool,
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    pub via: IpAddr,
    pub link: u32,
    pub metric: u32,
}

pub struct Wanted<'a> {
    pub transit: &'a Transit,
    /// This and `internal` are the link indexes of the router's two ports.
    pub external: u32,
    pub internal: u32,
    pub internal_mtu: u32,
    /// The router's link-local address, once known.
    pub ipv6_gateway: Option<Ipv6Addr>,
    pub local_subnets: &'a [IpNet],
    /// Some connection's subnets are unknown, so no route into the cloud may go.
    pub keep_routes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    SetMac(u32, MacAddress),
    SetMtu(u32, u32),
    SetUp(u32),
    AddAddress(u32, IpNet),
    RemoveAddress(u32, IpNet),
    AddRoute(Route),
    RemoveRoute(Route),
}

/// Removing an address can take other addresses and routes with it, so a plan that does so holds
/// nothing else. Apply it, observe again, and repeat until the plan is empty.
pub fn plan(observed: &Observed, wanted: &Wanted) -> Vec<Step> {
    let mut removals = Vec::new();
    let mut steps = Vec::new();
    for link in &observed.links {
        if let Some((port, mtu)) = wanted.port_at(link.index) {
            let stale = link.addresses.iter().filter(|address| !port.addresses.contains(address));
            removals.extend(stale.map(|&address| Step::RemoveAddress(link.index, address)));
            steps.extend(configure(link, port, mtu));
        } else if link.name == "lo" && !link.up {
            steps.push(Step::SetUp(link.index));
        }
    }
    if !removals.is_empty() {
        return removals;
    }

    let routes = wanted.routes();
    let is_stale = |route: &&Route| !routes.contains(route) && !wanted.tolerates(route);
    steps.extend(observed.routes.iter().filter(is_stale).copied().map(Step::RemoveRoute));
    steps.extend(routes.iter().filter(|route| !observed.routes.contains(route)).copied().map(Step::AddRoute));
    steps
}

fn configure(link: &Link, port: &Port, mtu: u32) -> impl Iterator<Item = Step> {
    let settings = [
        (link.mac != Some(port.mac)).then_some(Step::SetMac(link.index, port.mac)),
        (link.mtu != mtu).then_some(Step::SetMtu(link.index, mtu)),
        (!link.up).then_some(Step::SetUp(link.index)),
    ];
    let missing = port.addresses.iter().filter(|address| !link.addresses.contains(address));
    settings.into_iter().flatten().chain(missing.map(|&address| Step::AddAddress(link.index, address)))
}

impl Wanted<'_> {
    fn port_at(&self, index: u32) -> Option<(&Port, u32)> {
        if index == self.external {
            Some((&self.transit.external, self.transit.external_mtu))
        } else {
            (index == self.internal).then_some((&self.transit.internal, self.internal_mtu))
        }
    }

    fn routes(&self) -> Vec<Route> {
        let defaults = self.transit.default_gateways.iter().map(|&via| {
            let (anywhere, metric) = match via {
                IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), 0),
                IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), IPV6_DEFAULT_METRIC),
            };
            Route { destination: IpNet::new_assert(anywhere, 0), via, link: self.external, metric }
        });
        let locals = self.local_subnets.iter().filter_map(|&destination| {
            let via = match destination {
                IpNet::V4(_) => self.transit.gateway.into(),
                IpNet::V6(_) => self.ipv6_gateway?.into(),
            };
            Some(Route { destination, via, link: self.internal, metric: LOCAL_ROUTE_METRIC })
        });
        defaults.chain(locals).collect()
    }

    fn tolerates(&self, route: &Route) -> bool {
        if route.link != self.internal {
            return route.link != self.external;
        }
        if self.local_subnets.contains(&route.destination) {
            return route.via.is_ipv6() && self.ipv6_gateway.is_none();
        }
        self.keep_routes
    }
}

/// The address that OVN gives every router port, even one on an IPv4 network.
pub fn link_local(MacAddress([a, b, c, d, e, f]): MacAddress) -> Ipv6Addr {
    Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{nets, transit};

    fn wanted<'a>(transit: &'a Transit, local_subnets: &'a [IpNet]) -> Wanted<'a> {
        Wanted {
            transit,
            external: 2,
            internal: 3,
            internal_mtu: 1442,
            ipv6_gateway: None,
            local_subnets,
            keep_routes: false,
        }
    }

    fn fresh() -> Observed {
        let link = |index, name: &str| Link { index, name: name.into(), mtu: 1500, ..Link::default() };
        Observed { links: vec![link(1, "lo"), link(2, "vg"), link(3, "vr")], routes: Vec::new() }
    }

    /// Performs a step as the kernel does, down to dropping a link's routes with its address.
    fn perform(observed: &mut Observed, step: Step) {
        let links = &mut observed.links;
        match step {
            Step::SetMac(index, mac) => links[index as usize - 1].mac = Some(mac),
            Step::SetMtu(index, mtu) => links[index as usize - 1].mtu = mtu,
            Step::SetUp(index) => links[index as usize - 1].up = true,
            Step::AddAddress(index, address) => links[index as usize - 1].addresses.push(address),
            Step::RemoveAddress(index, address) => {
                links[index as usize - 1].addresses.retain(|other| *other != address);
                observed.routes.retain(|route| route.link != index);
            }
            Step::AddRoute(route) => {
                let link = &links[route.link as usize - 1];
                assert!(link.up && !link.addresses.is_empty(), "{route:?} needs a configured link");
                observed.routes.push(route);
            }
            Step::RemoveRoute(route) => observed.routes.retain(|other| *other != route),
        }
    }

    fn converge(observed: &mut Observed, wanted: &Wanted) {
        for _ in 0..2 {
            plan(observed, wanted).into_iter().for_each(|step| perform(observed, step));
        }
        assert_eq!(plan(observed, wanted), []);
    }

    fn shown_routes(observed: &Observed) -> Vec<String> {
        let mut routes = observed.routes.clone();
        routes.sort();
        routes
            .iter()
            .map(|r| format!("{} via {} dev {} metric {}", r.destination, r.via, r.link, r.metric))
            .collect()
    }

    #[test]
    fn a_fresh_namespace_gets_the_python_agents_layout() {
        let transit = transit(1);
        let subnets = nets("10.1.0.0/24");
        let mut observed = fresh();
        converge(&mut observed, &wanted(&transit, &subnets));
        assert_eq!(
            shown_routes(&observed),
            ["0.0.0.0/0 via 198.18.0.1 dev 2 metric 0", "10.1.0.0/24 via 169.254.0.1 dev 3 metric 100"]
        );
        let links: Vec<_> =
            observed.links.iter().map(|link| (link.up, link.mtu, link.addresses.clone())).collect();
        assert_eq!(
            links,
            [(true, 1500, vec![]), (true, 1500, nets("198.18.1.1/16")), (true, 1442, nets("169.254.0.2/28"))]
        );
    }

    #[test]
    fn a_crash_after_any_step_of_any_change_converges() {
        let mut random = fastrand::Rng::with_seed(7);
        let pool = nets("10.1.0.0/24 10.2.0.0/24 10.3.0.0/16 fd00:1::/64");
        let mut observed = fresh();
        for _ in 0..2000 {
            let mut transit = transit(random.u8(1..3));
            transit.external.addresses = nets(&format!("198.18.1.{}/16", random.u8(1..3)));
            transit.default_gateways = vec![[198, 18, 0, random.u8(1..3)].into()];
            let subnets: Vec<_> = pool.iter().copied().filter(|_| random.bool()).collect();
            let wanted =
                Wanted { ipv6_gateway: Some(link_local(transit.internal.mac)), ..wanted(&transit, &subnets) };

            let steps = plan(&observed, &wanted);
            steps[..random.usize(..=steps.len())].iter().for_each(|&step| perform(&mut observed, step));
            let mut recovered = observed.clone();
            let mut untroubled = fresh();
            converge(&mut recovered, &wanted);
            converge(&mut untroubled, &wanted);
            assert_eq!(shown_routes(&recovered), shown_routes(&untroubled));
            assert_eq!(recovered.links, untroubled.links);
        }
    }

    #[test]
    fn routes_stay_while_their_subnet_or_gateway_is_unknown() {
        let transit = transit(1);
        let subnets = nets("10.1.0.0/24 fd00:1::/64");
        let mut observed = fresh();
        converge(
            &mut observed,
            &Wanted { ipv6_gateway: "fe80::1".parse().ok(), ..wanted(&transit, &subnets) },
        );
        assert_eq!(plan(&observed, &wanted(&transit, &subnets)), []);
        assert_eq!(plan(&observed, &Wanted { keep_routes: true, ..wanted(&transit, &[]) }), []);
        assert_eq!(plan(&observed, &wanted(&transit, &[])).len(), 2);
    }

    #[test]
    fn the_routers_link_local_address_is_its_eui_64() {
        assert_eq!(link_local("fa:16:3e:9d:2e:da".parse().unwrap()).to_string(), "fe80::f816:3eff:fe9d:2eda");
    }
}
