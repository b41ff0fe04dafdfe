//! Follows one daemon between passes: its SAs, its log, and whether it still answers.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{failures::Exchanges, loggers::log};
use crate::{
    drivers::{
        backend::Backend,
        events::{Event, EventSource},
        selection::Selection,
    },
    model::{Notice, Notify, RouterId},
    retry::next_beat,
};

pub struct Watcher {
    selection: watch::Sender<Arc<Selection>>,
    task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub fn start<B: Backend>(source: B::Events, router: RouterId, notify: Notify) -> Self {
        let (sender, selection) = watch::channel(Arc::default());
        let (exchanges, activity) = (Exchanges::default(), Activity::Recent);
        let mut follower = Follower::<B> { source, router, notify, selection, exchanges, activity };
        let task = tokio::spawn(async move {
            let Err(error) = follower.follow().await;
            log!(warn, B, "watch", %router, "lost the IPsec daemon: {error}");
            follower.tell(Notice::Lost);
        });
        Self { selection: sender, task: AbortOnDropHandle::new(task) }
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
    source: B::Events,
    router: RouterId,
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
        (self.notify)(self.router, notice);
    }

    async fn follow(&mut self) -> Result<Infallible> {
        loop {
            let mut beat = pin!(next_beat());
            while let Some(events) = self.source.read(beat.as_mut()).await? {
                self.handle(events).await?;
            }
            let events = self.source.check().await?;
            self.handle(events).await?;
            match self.activity {
                Activity::Recent => self.activity = Activity::BeforeLastCheck,
                Activity::BeforeLastCheck if B::ABILITIES.reports_every_exchange => {
                    self.activity = Activity::LongAgo;
                    self.tell(Notice::Idle);
                }
                Activity::BeforeLastCheck | Activity::LongAgo => {}
            }
        }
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
