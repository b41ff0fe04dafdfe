//! Finds the files and flags, and layers them in oslo.config's order as figment providers.
//!
//! Each key holds the list of all its assignments, so that a repeated option can collect them
//! and any other can take the last.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use figment::{
    Figment, Metadata, Profile, Provider, Source,
    value::{Dict, Map, Value},
};

use super::{
    arguments::{Arguments, Step},
    environment::Environment,
    error::{Error, Origin},
    ini::{self, Entry},
    options,
};

/// One file, as it was read.
pub(super) struct IniFile {
    pub path: PathBuf,
    pub entries: Vec<Entry>,
}

/// One value given to an option, before substitution.
pub(super) struct Assignment {
    pub text: String,
    pub origin: Origin,
}

pub(super) struct Sources {
    pub files: Vec<IniFile>,
    layers: Figment,
}

/// What a fault in one file does to the reading of the rest.
#[derive(Clone, Copy)]
enum OnFault {
    Fail,
    Skip,
}

impl Sources {
    pub fn read(arguments: &Arguments, environment: &Environment) -> Result<Self, Error> {
        Self::collect(arguments, environment, OnFault::Fail)
    }

    /// Reads what it can, and skips the folders, files and lines that it cannot.
    pub fn salvage(arguments: &Arguments, environment: &Environment) -> Result<Self, Error> {
        Self::collect(arguments, environment, OnFault::Skip)
    }

    fn collect(arguments: &Arguments, environment: &Environment, on_fault: OnFault) -> Result<Self, Error> {
        let mut sources = Self { files: Vec::new(), layers: Figment::new() };
        for step in implied_steps(arguments, environment).iter().chain(&arguments.steps) {
            let paths = match step {
                Step::File(path) => vec![environment.expand_home(path)],
                Step::Folder(path) => {
                    let listed = list_folder(&environment.expand_home(path));
                    match on_fault {
                        OnFault::Fail => listed?,
                        OnFault::Skip => listed.unwrap_or_default(),
                    }
                }
                Step::Flag { flag, option, value } => {
                    sources.layers = sources.layers.admerge(FlagLayer { flag, option, value });
                    continue;
                }
            };
            for path in paths {
                let file = match on_fault {
                    OnFault::Fail => IniFile::read(path)?,
                    OnFault::Skip => IniFile::salvage(path),
                };
                sources.layers = sources.layers.admerge(&file);
                sources.files.push(file);
            }
        }
        Ok(sources)
    }

    /// Returns every assignment to a key. The last one wins.
    pub fn assignments(&self, section: &str, key: &str) -> Vec<Assignment> {
        let found = self.layers.find_value(&layer_key(section, key)).ok().and_then(Value::into_array);
        found.into_iter().flatten().filter_map(|value| self.assignment(&value)).collect()
    }

    fn assignment(&self, value: &Value) -> Option<Assignment> {
        let layer = self.layers.get_metadata(value.tag())?;
        let [text, line] = value.as_array()? else { return None };
        let origin = match layer.source.as_ref().and_then(Source::file_path) {
            Some(path) => Origin::File { path: path.into(), line: line.to_u128()?.try_into().ok()? },
            None => Origin::Flag(layer.name.to_string()),
        };
        Some(Assignment { text: text.as_str()?.into(), origin })
    }
}

/// Joins a section and a key with `=`, which no key holds. figment would split the name at a dot.
fn layer_key(section: &str, key: &str) -> String {
    format!("{section}={key}")
}

fn layer_value(text: &str, line: usize) -> Value {
    vec![Value::from(text), Value::from(line)].into()
}

impl IniFile {
    fn read(path: PathBuf) -> Result<Self, Error> {
        let bytes = read_past_limit(&path)?;
        match ini::parse(&bytes) {
            Ok(entries) => Ok(Self { path, entries }),
            Err(cause) => Err(Error::Syntax { path, cause }),
        }
    }

    fn salvage(path: PathBuf) -> Self {
        let bytes = read_past_limit(&path).unwrap_or_default();
        Self { path, entries: ini::salvage(&bytes) }
    }
}

/// Reads at most one byte more than a file may have, which is enough to tell that it is too large.
fn read_past_limit(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let limit = ini::MAX_FILE_BYTES as u64 + 1;
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut bytes))
        .map_err(|cause| Error::Read { what: "file", path: path.into(), cause })?;
    Ok(bytes)
}

impl Provider for IniFile {
    fn metadata(&self) -> Metadata {
        Metadata::from("oslo.config file", self.path.as_path())
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        let mut keys = Map::<String, Vec<Value>>::new();
        // Old names go first, as within one file the new name wins wherever it stands.
        let renamed = self.entries.iter().filter_map(|entry| {
            let (section, key) = options::new_name(&entry.section, &entry.key)?;
            Some((layer_key(section, key), entry))
        });
        let current = self.entries.iter().map(|entry| (layer_key(&entry.section, &entry.key), entry));
        for (key, entry) in renamed.chain(current) {
            keys.entry(key).or_default().push(layer_value(&entry.value, entry.line));
        }
        Ok(Profile::Default.collect(keys.into_iter().map(|(key, values)| (key, values.into())).collect()))
    }
}

struct FlagLayer<'a> {
    flag: &'static str,
    option: &'static str,
    value: &'a str,
}

impl Provider for FlagLayer<'_> {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.flag)
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        let values = vec![layer_value(self.value, 0)];
        Ok(Profile::Default.collect(Dict::from([(layer_key("DEFAULT", self.option), values.into())])))
    }
}

/// Lists the default files unless a file is named, then the default folders unless a folder is named.
fn implied_steps(arguments: &Arguments, environment: &Environment) -> Vec<Step> {
    let places = environment.search_path();
    let find = |suffix: &str| {
        let names = ["neutron", &environment.program].map(|stem| format!("{stem}{suffix}"));
        names.map(|name| places.iter().map(|place| place.join(&name)).find(|path| path.exists()))
    };
    let mut steps = Vec::new();
    if !arguments.steps.iter().any(|step| matches!(step, Step::File(_))) {
        steps.extend(find(".conf").into_iter().flatten().map(Step::File));
    }
    if !arguments.steps.iter().any(|step| matches!(step, Step::Folder(_))) {
        steps.extend(find(".conf.d").into_iter().flatten().map(Step::Folder));
    }
    steps
}

fn list_folder(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let failed = |cause| Error::Read { what: "folder", path: folder.into(), cause };
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.ends_with(b".conf") && !name.starts_with(b".") && !entry.path().is_dir() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
