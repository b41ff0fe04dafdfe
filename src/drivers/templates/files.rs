//! A router's rendered files, and the sections of its `ipsec.conf`.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;

use super::variables::encoded;
use crate::{
    drivers::{backend::Digests, names::digest, selection::Selection},
    model::{ConnectionId, Psk, owner},
    storage,
};

/// What follows this line in a file comes from no template.
const TRAILER: &str = "\n# Added by neutron-ovn-vpn-agent\n";

/// It has no `Debug`, because it holds keys.
#[derive(Clone, Default, PartialEq)]
pub struct Files {
    pub conf: String,
    pub secrets: String,
    /// Libreswan has no such file.
    pub strongswan: String,
}

/// A line at the left margin, with the indented lines under it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Section<'a>(pub &'a str);

impl<'a> Section<'a> {
    fn lines(self) -> impl Iterator<Item = &'a str> {
        self.0.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
    }

    fn heading(self, kind: &str) -> Option<&'a str> {
        let mut words = self.lines().next()?.split_whitespace();
        (words.next()? == kind).then(|| words.next()).flatten().map(|name| name.trim_matches('"'))
    }

    /// Only a `conn` has a name.
    pub fn name(self) -> Option<&'a str> {
        self.heading("conn")
    }

    pub fn owner(self) -> Option<ConnectionId> {
        owner(self.name()?)
    }

    fn value(self, key: &str) -> Option<&'a str> {
        let settings = self.lines().filter_map(|line| line.split_once('='));
        let value = settings.filter(|(name, _)| name.trim() == key).last()?.1;
        value.split_whitespace().next().map(|word| word.trim_matches('"'))
    }
}

impl Files {
    /// Returns `None` if there is no `ipsec.conf`.
    pub fn read(etc: &Path) -> Result<Option<Self>> {
        let text = |name| {
            let rendered = |bytes: Vec<u8>| {
                let text = String::from_utf8_lossy(&bytes);
                text.split(TRAILER).next().unwrap_or_default().to_owned()
            };
            anyhow::Ok(storage::read(&etc.join(name))?.map(rendered))
        };
        let Some(conf) = text("ipsec.conf")? else { return Ok(None) };
        let (secrets, strongswan) = (text("ipsec.secrets")?, text("strongswan.conf")?);
        Ok(Some(Self {
            conf,
            secrets: secrets.unwrap_or_default(),
            strongswan: strongswan.unwrap_or_default(),
        }))
    }

    /// Writes a rendered text, followed by the agent's own.
    pub fn write(path: &Path, rendered: &str, added: &str) -> Result<()> {
        storage::write(path, [rendered, TRAILER, added].concat())
    }

    pub fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        let text = self.conf.as_str();
        let is_heading = |&at: &usize| text[at..].starts_with(|c: char| !c.is_whitespace() && c != '#');
        let mut cuts = vec![0];
        cuts.extend(text.match_indices('\n').map(|(at, _)| at + 1).filter(is_heading).chain([text.len()]));
        (1..cuts.len()).map(move |n| Section(&text[cuts[n - 1]..cuts[n]]))
    }

    /// Returns the `config setup` section, which a daemon reads only when it starts.
    pub fn setup(&self) -> String {
        self.sections()
            .filter(|section| section.heading("config").is_some())
            .map(|section| section.0)
            .collect()
    }

    /// Returns the section's `auto=`, which it may inherit.
    pub fn auto<'a>(&'a self, section: Section<'a>) -> &'a str {
        let named = |name: &str| self.sections().find(|section| section.name() == Some(name))?.value("auto");
        let inherited = || section.value("also").and_then(named).or_else(|| named("%default"));
        section.value("auto").or_else(inherited).unwrap_or("ignore")
    }

    /// Digests the sections that belong to `id`, or with `None` to no connection. Comments do not count.
    fn digest_of(&self, id: Option<ConnectionId>) -> String {
        digest(self.sections().filter(|section| section.owner() == id).flat_map(Section::lines))
    }

    /// Adds what `old` has for connections that cannot be rendered now.
    pub fn keeping(mut self, old: &Self, kept: &BTreeSet<ConnectionId>) -> Self {
        let is_kept = |section: &Section| section.owner().is_some_and(|id| kept.contains(&id));
        let sections: String = old.sections().filter(is_kept).map(|section| section.0).collect();
        if !sections.is_empty() {
            self.conf += &sections;
            // A key's line does not name its connection. One whose `conn` has gone admits nobody.
            let owners = |line: &str| line.rsplit_once(" : ").map(|(owners, _)| owners.trim().to_owned());
            let replaced: BTreeSet<_> = self.secrets.lines().filter_map(owners).collect();
            let is_replaced =
                |old: String| replaced.iter().any(|new| old == *new || old.ends_with(&format!(" {new}")));
            let lines = old.secrets.lines().filter(|line| !owners(line).is_none_or(is_replaced));
            self.secrets.extend(lines.flat_map(|line| [line, "\n"]));
        }
        self
    }

    /// Drops the sections of connections that are not wanted.
    pub fn only(&self, is_wanted: impl Fn(ConnectionId) -> bool) -> Self {
        let stays = |section: &Section| section.owner().is_none_or(&is_wanted);
        Self { conf: self.sections().filter(stays).map(|section| section.0).collect(), ..self.clone() }
    }

    pub fn digests(&self, selection: &Selection) -> Digests {
        let shared = self.digest_of(None);
        let own = |&id| (id, digest([shared.as_str(), &self.digest_of(Some(id))]));
        Digests {
            setup: digest([self.setup().as_str()]),
            whole: digest([selection.salt.as_str(), &self.conf, &self.secrets, &self.strongswan]),
            connections: selection.running.keys().map(own).collect(),
            shared,
        }
    }

    /// Whether the files give the connection this key. Another connection's line does not count.
    pub fn has_key(&self, id: ConnectionId, psk: &Psk) -> bool {
        let Some(conn) = self.sections().find(|section| section.owner() == Some(id)) else { return false };
        let has_word =
            |line: &str, word: &str| line.split_whitespace().any(|each| each.trim_matches('"') == word);
        let mut lines: Vec<_> = Section(&self.secrets).lines().collect();
        // An operator's template need not name both identities, or either.
        for identity in ["rightid", "leftid"].into_iter().filter_map(|key| conn.value(key)) {
            if lines.iter().any(|line| has_word(line, identity)) {
                lines.retain(|line| has_word(line, identity));
            }
        }
        lines.iter().any(|line| has_word(line, &encoded(psk)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::connection_id as id;

    fn files(connections: &[(u8, &str)]) -> Files {
        let mut files =
            Files { conf: "# top\nconfig setup\nconn %default\n\tauto=add\n".into(), ..Files::default() };
        for (n, key) in connections {
            files.conf +=
                &format!("conn {0}\n# note\n\tauto = route # why\n\nconn {0}_1\n\tleft=a\n", id(*n));
            files.secrets += &format!("us peer{n} : PSK {key}\n");
        }
        files
    }

    #[test]
    fn sections_have_owners_and_inherit_auto() {
        let files = files(&[(1, "a")]);
        let named = files.sections().filter(|section| section.name().is_some());
        let found: Vec<_> = named.map(|section| (section.owner(), files.auto(section))).collect();
        assert_eq!(found, [(None, "add"), (Some(id(1)), "route"), (Some(id(1)), "add")]);
        assert_eq!(files.setup(), "config setup\n");
        assert_eq!(files.sections().map(|section| section.0).collect::<String>(), files.conf);
    }

    #[test]
    fn a_digest_ignores_comments_and_other_connections() {
        let (one, mut two) = (files(&[(1, "a")]), files(&[(2, "b"), (1, "a")]));
        two.conf = two.conf.replace("# note", "# renamed");
        assert_eq!(one.digest_of(Some(id(1))), two.digest_of(Some(id(1))));
        two.conf = two.conf.replace("left=a", "left=b");
        assert_ne!(one.digest_of(Some(id(1))), two.digest_of(Some(id(1))));
    }

    #[test]
    fn a_kept_connection_keeps_its_sections_and_key_and_no_old_key_returns() {
        let old = files(&[(1, "old"), (2, "kept")]);
        assert!(files(&[(1, "new")]).keeping(&old, &[id(2)].into()) == files(&[(1, "new"), (2, "kept")]));
        assert!(files(&[(1, "new")]).keeping(&old, &[id(3)].into()) == files(&[(1, "new")]));
        assert_eq!(old.only(|wanted| wanted == id(2)).conf, files(&[(2, "kept")]).conf);
    }
}
