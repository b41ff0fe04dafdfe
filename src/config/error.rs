//! What can be wrong with the configuration, and where. No message holds a password.

use std::{fmt, io, path::PathBuf};

use super::ini;

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    File {
        path: PathBuf,
        line: usize,
    },
    Flag(String),
    Variable(String),
    /// A query parameter of `transport_url`, which was itself set there.
    Query(Box<Origin>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("by default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Flag(flag) => write!(f, "--{flag}"),
            Self::Variable(name) => write!(f, "environment variable {name}"),
            Self::Query(origin) => write!(f, "{origin}, in the query of transport_url"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the configuration {what} {}: {cause}", path.display())]
    Read { what: &'static str, path: PathBuf, cause: io::Error },
    #[error("{}:{}: {}", path.display(), cause.line, cause.fault)]
    Syntax { path: PathBuf, cause: ini::SyntaxError },
    #[error("{origin}: {option}: {cause}")]
    Value { origin: Origin, option: String, cause: String },
}
