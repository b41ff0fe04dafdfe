//! `history` and `logs`, which also answer when no agent runs.

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    chassis::Chassis,
    grammar::HistoryOptions,
    matching::{matching, only_connection},
    output::{is_coloured, print, remark},
};
use crate::{
    history::Reader,
    model::{ConnectionId, Message},
    observe::{self, Answer, Question, json, show_history, show_messages},
};

pub async fn history(chassis: &Chassis<'_>, options: &HistoryOptions) -> Result<String> {
    let reader = Reader::open(chassis.folder)?.with_context(|| {
        format!(
            "{} has no history: the agent has had no connection, or history_max_size_mb is 0",
            chassis.folder.display()
        )
    })?;
    let mut connections = reader.connections()?;
    if let Some(word) = &options.word {
        let mut found = matching(connections, word, |_| None);
        if found.is_empty() {
            // Only the agent knows a peer's real address.
            found = chassis.find_present_or_past(chassis.overview().await.ok().as_ref(), word).await?;
        }
        connections = found;
    }
    let mut report = reader.report(connections, options.since, options.limit as usize, Timestamp::now())?;
    if options.word.is_none() {
        report.leave_out_the_absent();
    }
    Ok(if options.json {
        json::pretty(&report)?
    } else {
        show_history(&report, &TimeZone::system(), is_coloured())
    })
}

pub async fn logs(chassis: &Chassis<'_>, word: &str, follow: bool) -> Result<String> {
    let overview = chassis.overview().await;
    // An agent of an earlier release sends no details, and has only its last messages, as text.
    if !follow
        && !overview
            .as_ref()
            .is_ok_and(|all| all.connections().all(|(_, each)| all.details_of(each.id).is_some()))
        && let Ok(id) = chassis.find_id(word).await
        && let Ok(Answer::Text(text)) = observe::ask(chassis.folder, Question::Logs(id)).await
    {
        return Ok(text);
    }
    let found = chassis.find_present_or_past(overview.as_ref().ok(), word).await;
    let (id, has_agent) = match (found, overview) {
        (Ok(found), overview) => (only_connection(found, word)?.id, overview.is_ok()),
        (Err(_), Err(error)) | (Err(error), Ok(_)) => return Err(error),
    };
    ensure!(has_agent || !follow, "no agent runs whose messages could be followed");
    let earlier = messages(chassis, id, has_agent).await?;
    if !follow {
        return Ok(show_messages(&earlier));
    }
    let shown_until = earlier.last().map(|message| message.time);
    if earlier.is_empty() || print(&show_messages(&earlier)) {
        observe::follow(chassis.folder, id, |message| {
            Some(message.time) <= shown_until || print(&show_messages(&[message]))
        })
        .await?;
    }
    Ok(String::new())
}

/// Returns the messages that the history has kept, and then the agent's recent ones.
pub async fn messages(chassis: &Chassis<'_>, id: ConnectionId, has_agent: bool) -> Result<Vec<Message>> {
    let recent = if has_agent { observe::ask_messages(chassis.folder, id).await? } else { Vec::new() };
    let kept =
        Reader::open(chassis.folder).and_then(|reader| reader.map(|reader| reader.messages(id)).transpose());
    let mut all = kept
        .inspect_err(|error| remark(&format!("Only recent messages are shown: {error:#}")))
        .ok()
        .flatten()
        .unwrap_or_default();
    // The history keeps times to the microsecond.
    all.retain(|kept| {
        recent.first().is_none_or(|first| kept.time.as_microsecond() < first.time.as_microsecond())
    });
    all.extend(recent);
    Ok(all)
}
