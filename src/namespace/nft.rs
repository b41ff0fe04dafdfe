//! Runs `nft` in a namespace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{
    netns::Namespace,
    processes::{Launch, find_program},
};

pub fn find() -> Result<PathBuf> {
    find_program("nft")
        .context("nft is not installed (package nftables); it keeps clear text off the external port")
}

pub async fn load(program: &Path, namespace: &Namespace, script: &str) -> Result<()> {
    Launch::new(program).args(["-f", "-"]).run(namespace, script.as_bytes()).await.map(drop)
}
