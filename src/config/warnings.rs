//! Warnings for what oslo.config accepts in silence although it is almost surely a mistake.
//!
//! Such lines keep the meaning that the Python agent gives them, since Neutron reads the same files.

use super::{
    ini::{Entry, is_invisible, section_name},
    kind::{self, Kind},
    options,
    sources::IniFile,
    values::Values,
};

/// A file full of mistakes does not flood the log.
const MAX_WARNINGS: usize = 50;

pub(super) fn collect(files: &[IniFile], values: &Values) -> Vec<String> {
    let known: Vec<_> = options::all()
        .filter(|(_, spec)| spec.help.is_some())
        .map(|(group, spec)| Known {
            section: section_name(group),
            name: spec.name,
            simplified: simplified(spec.name),
            may_repeat: spec.kind == Kind::Repeated,
        })
        .collect();
    let in_files = files.iter().flat_map(|file| {
        let known = &known;
        file.entries.iter().enumerate().filter_map(move |(index, entry)| {
            let warning = match known.iter().find(|one| one.section == entry.section && one.name == entry.key)
            {
                Some(Known { may_repeat: true, .. }) => None,
                Some(_) => contradiction(entry, &file.entries[index + 1..]),
                None => retired_name(entry).or_else(|| near_miss(entry, known)),
            };
            Some(format!("{}:{}: {}", file.path.display(), entry.line, warning?))
        })
    });
    let in_values =
        values.all().filter(|one| one.is_set() && one.spec.help.is_some()).filter_map(|setting| {
            // A URL and the workarounds may continue over lines, as a list may.
            let may_continue = setting.spec.secret || setting.spec.name == "workarounds";
            let kind = if may_continue { Kind::List } else { setting.spec.kind };
            Some(setting.refuse(kind::likely_mistake(kind, &setting.resolved.value.to_string())?).to_string())
        });
    in_values.chain(in_files).take(MAX_WARNINGS).collect()
}

struct Known {
    section: String,
    name: &'static str,
    simplified: String,
    may_repeat: bool,
}

fn contradiction(entry: &Entry, later: &[Entry]) -> Option<String> {
    let next = later.iter().find(|other| other.key == entry.key && other.section == entry.section)?;
    let title = options::title(&entry.section, &entry.key);
    (next.value != entry.value).then(|| format!("{title} is ignored, as line {} sets it again", next.line))
}

/// The agent cannot know the cloud's release, so it reads a name that the server may have stopped reading.
fn retired_name(entry: &Entry) -> Option<String> {
    let (section, name) = options::retired_name(&entry.section, &entry.key)?;
    let (old, new) = (options::title(&entry.section, &entry.key), options::title(section, name));
    Some(format!("{old} counts as {new}, though the newest OpenStack ignores it; rename it, or remove it"))
}

fn near_miss(entry: &Entry, known: &[Known]) -> Option<String> {
    let is_checked = |(group, spec): (&str, &options::Spec)| {
        spec.name == entry.key && section_name(group) == entry.section
    };
    // The server's Northbound options are one letter away from ours.
    if entry.key.len() > 64
        || entry.key.starts_with("ovn_nb_")
        || options::new_name(&entry.section, &entry.key).is_some()
        || options::all().any(is_checked)
    {
        return None;
    }
    let section = simplified(&entry.section);
    let key = simplified(&entry.key);
    let is_our_section = known.iter().any(|one| one.section == entry.section);
    let misspelt = known
        .iter()
        .find(|one| is_close(&key, &one.simplified) && is_close(&section, &simplified(&one.section)));
    let misplaced = || known.iter().find(|one| is_our_section && one.name == entry.key);
    let meant = misspelt.or_else(misplaced)?;
    let written = format!("[{}] {}", entry.section, entry.key);
    let cause = if written.contains(is_invisible) {
        " (this holds an invisible character, such as a non-breaking space)"
    } else if !written.is_ascii() {
        " (this holds an accent or another character outside ASCII)"
    } else if written.eq_ignore_ascii_case(&options::title(&meant.section, meant.name)) {
        " (letter case counts)"
    } else {
        ""
    };
    let written: String = written
        .chars()
        .map(|c| if is_invisible(c) { c.escape_unicode().to_string() } else { c.into() })
        .collect();
    Some(format!("{written} is ignored{cause}; did you mean [{}] {}?", meant.section, meant.name))
}

/// Strips a name of its case, spaces and punctuation.
fn simplified(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Short names that differ by a letter are mostly different words, unless the letter has an accent.
fn is_close(written: &str, known: &str) -> bool {
    let accents = written.chars().filter(|c| !c.is_ascii()).count();
    let allowed = if accents > 0 { accents.min(known.len() / 2) } else { usize::from(known.len() >= 5) };
    written.chars().count().abs_diff(known.len()) <= allowed
        && strsim::osa_distance(written, known) <= allowed
}
