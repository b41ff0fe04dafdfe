//! What wakes the main loop, merged into one stream.

use anyhow::{Context, Result};
use futures::{
    StreamExt,
    stream::{self, BoxStream, ReadyChunks, SelectAll},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::UnboundedReceiver,
};

use crate::{
    agent::Event,
    model::{Notice, OwnershipEvent, RouterId},
    observe::{Asked, SettingsRequest},
};

/// Up to this many inputs are handled before the core is asked what to do about them.
const BATCH: usize = 256;

pub enum Input {
    Event(Event),
    Notice(RouterId, Notice),
    /// A namespace of the L3 agent has come or gone.
    Namespace(RouterId),
    Ownership(OwnershipEvent),
    Asked(Asked),
    AskedForSettings(SettingsRequest),
    /// A child process has ended.
    Reap,
    Reload,
    Stop,
}

pub type Source = BoxStream<'static, Input>;
pub type Inputs = ReadyChunks<SelectAll<Source>>;

/// Merges `sources` and the process's signals.
pub fn merge_with_signals(sources: impl IntoIterator<Item = Source>) -> Result<Inputs> {
    let signals = [
        from_signal(SignalKind::child(), || Input::Reap)?,
        from_signal(SignalKind::hangup(), || Input::Reload)?,
        from_signal(SignalKind::terminate(), || Input::Stop)?,
        from_signal(SignalKind::interrupt(), || Input::Stop)?,
    ];
    Ok(stream::select_all(sources.into_iter().chain(signals)).ready_chunks(BATCH))
}

pub fn from_channel<T: Send + 'static>(mut receiver: UnboundedReceiver<T>, wrap: fn(T) -> Input) -> Source {
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(wrap).boxed()
}

fn from_signal(kind: SignalKind, input: fn() -> Input) -> Result<Source> {
    let mut signals = signal(kind).context("cannot listen for signals")?;
    Ok(stream::poll_fn(move |context| signals.poll_recv(context)).map(move |()| input()).boxed())
}
