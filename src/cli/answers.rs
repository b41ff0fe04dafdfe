//! Turns the agent's answers into what a subcommand needs, or into its error.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::{
    logging::escape,
    observe::{self, Answer, Overview},
};

pub fn refusal(answer: Answer) -> anyhow::Error {
    match answer {
        Answer::Refused(why) => anyhow!(escape(&why)),
        _ => anyhow!("the agent answered another question"),
    }
}

pub async fn overview(directory: &Path) -> Result<Overview> {
    observe::ask_overview(directory).await?.map_err(refusal)
}
