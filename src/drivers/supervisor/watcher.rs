//! Follows one daemon between passes: its SAs, its log, and whether it still answers.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Instant};

use anyhow::{Result, bail};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{failures::Exchanges, loggers::log};
use crate::{
    drivers::{
        backend::Backend,
        context::Home,
        events::{Event, EventSource},
        selection::Selection,
    },
    model::{Notice, Notify},
    retry::next_beat,
};

pub struct Watcher {
    selection: watch::Sender<Arc<Selection>>,
    task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub async fn start<B: Backend>(backend: Arc<B>, home: Home, notify: Notify) -> Result<Self> {
        let (source, router) = (backend.events(&home).await?, home.namespace.router());
        let (sender, selection) = watch::channel(Arc::default());
        let (exchanges, activity) = (Exchanges::default(), Activity::Recent);
        let mut follower = Follower { backend, home, source, notify, selection, exchanges, activity };
        let task = tokio::spawn(async move {
            let Err(error) = follower.follow().await;
            log!(warn, B, "watch", %router, "lost the IPsec daemon: {error}");
            follower.tell(Notice::Lost);
        });
        Ok(Self { selection: sender, task: AbortOnDropHandle::new(task) })
    }

    /// The watcher stops when it loses the daemon.
    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn set_selection(&self, selection: Arc<Selection>) {
        self.selection.send_replace(selection);
    }
}

struct Follower<B: Backend> {
    backend: Arc<B>,
    home: Home,
    source: B::Events,
    notify: Notify,
    selection: watch::Receiver<Arc<Selection>>,
    exchanges: Exchanges,
    activity: Activity,
}

/// When something last happened to an SA.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Recent,
    BeforeLastCheck,
    /// The core has been told that the daemon is idle.
    LongAgo,
}

impl<B: Backend> Follower<B> {
    fn tell(&self, notice: Notice) {
        (self.notify)(self.home.namespace.router(), notice);
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let mut children = Vec::new();
        loop {
            let mut beat = pin!(next_beat());
            while let Some(events) = self.source.read(beat.as_mut()).await? {
                self.handle(events).await?;
            }
            let events = self.source.check().await?;
            self.handle(events).await?;
            if !B::ABILITIES.reports_every_exchange {
                self.compare_children(&mut children).await?;
            } else if self.activity == Activity::Recent {
                self.activity = Activity::BeforeLastCheck;
            } else if self.activity == Activity::BeforeLastCheck {
                self.activity = Activity::LongAgo;
                self.tell(Notice::Idle);
            }
        }
    }

    /// Tells the core if the children are others than the `known` ones.
    async fn compare_children(&mut self, known: &mut Vec<u64>) -> Result<()> {
        match self.backend.list(&self.home).await {
            Ok(Some(state)) if state.children.iter().map(|child| &child.id).eq(&*known) => return Ok(()),
            Ok(Some(state)) => *known = state.children.iter().map(|child| child.id).collect(),
            Ok(None) => bail!("{} does not answer", B::DAEMON),
            // The fault is ours, such as a failed fork, and the pass that follows will report it.
            Err(_) => {}
        }
        self.tell(Notice::SasChanged);
        Ok(())
    }

    async fn handle(&mut self, events: Vec<Event>) -> Result<()> {
        for event in &events {
            let was_idle = self.activity == Activity::LongAgo;
            self.activity = Activity::Recent;
            let Event::Logged(line) = event else { continue };
            if was_idle {
                self.tell(Notice::Busy);
            }
            let now = B::ABILITIES.needs_dpd_timeout.then(Instant::now);
            let reading = self.exchanges.read(line, &self.selection.borrow(), now);
            for notice in reading.notices {
                self.tell(notice);
            }
            if let Some(ike) = line.ike.filter(|_| reading.has_timed_out) {
                self.source.abandon(ike).await?;
            }
        }
        if events.contains(&Event::SasChanged) {
            self.tell(Notice::SasChanged);
        }
        Ok(())
    }
}
