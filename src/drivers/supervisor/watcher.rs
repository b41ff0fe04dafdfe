//! Follows one daemon between passes: its SAs, its log, and whether it still answers.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{failures::Exchanges, loggers::log, memory::Memory};
use crate::{
    drivers::{
        backend::{Backend, Silent},
        context::Home,
        events::{Event, EventSource},
        selection::Selection,
        state::State,
    },
    model::{Notice, Notify},
    retry::next_beat,
};

pub struct Watcher {
    selection: watch::Sender<Arc<Selection>>,
    pub memory: Arc<Mutex<Memory>>,
    task: AbortOnDropHandle<()>,
    timer: Option<AbortOnDropHandle<()>>,
}

impl Watcher {
    pub async fn start<B: Backend>(backend: Arc<B>, home: Home, notify: Notify) -> Result<Self> {
        let (source, router) = (backend.events(&home).await?, home.namespace.router());
        let (sender, selection) = watch::channel(Arc::default());
        let (exchanges, activity) = (Exchanges::default(), Activity::Recent);
        let memory = Arc::<Mutex<Memory>>::default();
        let mut follower = Follower {
            backend,
            home,
            source,
            notify,
            selection,
            memory: memory.clone(),
            exchanges,
            activity,
        };
        let task = tokio::spawn(async move {
            let Err(error) = follower.follow().await;
            log!(warn, B, "watch", %router, "lost the IPsec daemon: {error}");
            if let Err(error) = follower.backend.prevent_restart(&follower.home).await {
                log!(warn, B, "watch", %router, "{error:#}");
            }
            follower.tell(Notice::Lost);
        });
        Ok(Self { selection: sender, memory, task: AbortOnDropHandle::new(task), timer: None })
    }

    /// The watcher stops when it loses the daemon.
    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn set_selection(&self, selection: Arc<Selection>) {
        self.selection.send_replace(selection);
    }

    /// Replaces the time at which to `ring`.
    pub fn set_timer(&mut self, at: Option<Instant>, ring: impl FnOnce() + Send + 'static) {
        self.timer = at.map(|at| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                sleep_until(at.into()).await;
                ring();
            }))
        });
    }
}

struct Follower<B: Backend> {
    backend: Arc<B>,
    home: Home,
    source: B::Events,
    notify: Notify,
    selection: watch::Receiver<Arc<Selection>>,
    memory: Arc<Mutex<Memory>>,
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
        loop {
            let mut beat = pin!(next_beat());
            while let Some(events) = self.source.read(beat.as_mut()).await? {
                self.handle(events).await?;
            }
            let (events, listed) = self.source.check().await?;
            self.handle(events).await?;
            self.read_counters(listed).await?;
            if !B::ABILITIES.reports_every_exchange {
                continue;
            }
            if self.activity == Activity::Recent {
                self.activity = Activity::BeforeLastCheck;
            } else if self.activity == Activity::BeforeLastCheck {
                self.activity = Activity::LongAgo;
                self.tell(Notice::Idle);
            }
        }
    }

    /// Asks for a pass if the children are others than those last listed, or their counters give cause.
    async fn read_counters(&mut self, listed: Option<State>) -> Result<()> {
        let listed = if listed.is_some() { Ok(listed) } else { self.backend.list(&self.home).await };
        let mut state = match listed {
            Ok(Some(state)) => state,
            Ok(None) => bail!("{} does not answer", B::DAEMON),
            Err(error) if error.is::<Silent>() => return Err(error),
            // The fault is ours, such as a failed fork, and the pass that follows will report it.
            Err(_) => {
                self.tell(Notice::SasChanged);
                return Ok(());
            }
        };
        let (now, mut memory) = (Instant::now(), self.memory.lock());
        if memory.note(&self.selection.borrow(), &mut state, now) {
            self.tell(Notice::SasChanged);
        } else if memory.needs_pass(&state) {
            self.tell(Notice::PassNeeded);
        }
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
            let reading = self.exchanges.read(
                line,
                &self.selection.borrow(),
                &mut self.memory.lock(),
                B::ABILITIES,
                Instant::now(),
            );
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
