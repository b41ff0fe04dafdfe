//! This chassis as a command sees it: the running agent, its history, its namespaces, and where else to look.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::Path,
};

use anyhow::{Context, Result, anyhow};

use super::matching::{matching, only_connection};
use crate::{
    api::{Api, Scheduler},
    config::{Arguments, Config},
    history::Reader,
    logging::escape,
    model::{ConnectionDetails, ConnectionId, Description, Profile, RouterId},
    namespace::Namespace,
    observe::{self, Overview},
    runtime::host,
};

pub struct Chassis<'a> {
    /// The agent's `config_base_dir`.
    pub folder: &'a Path,
    pub arguments: &'a Arguments,
}

pub fn present_matches(overview: &Overview, word: &str) -> Vec<Description> {
    matching(overview.descriptions(), word, |each| {
        overview.details_of(each.id).and_then(ConnectionDetails::real_peer)
    })
}

/// Commands enter a namespace by themselves, so the agent spends nothing on them.
pub fn open_namespace(router: RouterId) -> Result<Namespace> {
    host::check_capabilities()?;
    Namespace::open_any(router)?.with_context(|| format!("router {router} has no namespace here"))
}

impl Chassis<'_> {
    pub async fn overview(&self) -> Result<Overview> {
        observe::ask_overview(self.folder).await
    }

    /// Returns at least one connection.
    pub async fn find_all(&self, overview: &Overview, word: &str) -> Result<Vec<Description>> {
        let found = present_matches(overview, word);
        if found.is_empty() { Err(self.not_here(word).await) } else { Ok(found) }
    }

    pub async fn find(&self, overview: &Overview, word: &str) -> Result<Description> {
        only_connection(self.find_all(overview, word).await?, word)
    }

    /// A whole id serves also if the agent gives no overview.
    pub async fn find_id(&self, word: &str) -> Result<ConnectionId> {
        match self.overview().await {
            Ok(overview) => Ok(self.find(&overview, word).await?.id),
            Err(error) => word.parse().or(Err(error)),
        }
    }

    /// Falls back on the connections that the history knows, also when no agent runs. Returns at least one.
    pub async fn find_present_or_past(
        &self,
        overview: Option<&Overview>,
        word: &str,
    ) -> Result<Vec<Description>> {
        let mut found = overview.map(|overview| present_matches(overview, word)).unwrap_or_default();
        if found.is_empty() {
            let past = Reader::open(self.folder).ok().flatten().and_then(|reader| reader.connections().ok());
            found = matching(past.unwrap_or_default(), word, |_| None);
        }
        if found.is_empty() { Err(self.not_here(word).await) } else { Ok(found) }
    }

    pub async fn not_here(&self, word: &str) -> anyhow::Error {
        let elsewhere = match self.locate(word).await {
            Ok(places) => places,
            Err(error) => format!("; Neutron's API cannot say where else: {}", escape(&format!("{error:#}"))),
        };
        anyhow!("no router or connection {word:?} is on this chassis{elsewhere}")
    }

    /// Returns the end of the error's text. Without credentials there is nothing to add.
    async fn locate(&self, word: &str) -> Result<String> {
        let (_, additions) = Config::load_with_additions(self.arguments).ok().unzip();
        let additions = additions.unwrap_or_default();
        if additions.profile == Profile::L3 {
            return Ok(
                "; `openstack network agent list --long --router ID` shows a router's active host".into()
            );
        }
        let Some(credentials) = additions.credentials.filter(|_| !word.is_empty()) else {
            return Ok(String::new());
        };
        let api = Api::new(credentials.map_err(|fault| anyhow!(fault))?);
        let (mut hosts, mut text) = (BTreeMap::new(), String::new());
        for Description { id, name, router, .. } in
            matching(api.find_connections(word).await?, word, |_| None)
        {
            if let Entry::Vacant(unknown) = hosts.entry(router) {
                unknown.insert(api.owner(router).await?.map(|agent| agent.host));
            }
            let place = hosts[&router].as_ref().map_or("no chassis".into(), |host| escape(host));
            text += &format!("\nConnection {id} ({}) of router {router} is on {place}.", escape(&name));
        }
        Ok(if text.is_empty() { ", and Neutron knows none".into() } else { text })
    }
}
