//! Follows one charon between passes: its SAs, its log, and whether it still answers.

use std::{
    convert::Infallible,
    mem,
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    diagnosis::{Meaning, begins_liveness_check, meaning},
    layout::{Layout, Member},
    progress::{self, Followed},
    vici::{Client, Error, Packet, Request, Section},
};
use crate::{
    drivers::site::Events,
    model::{DaemonEvent, DpdAction, RouterId},
    retry::{next_beat, next_multiple},
};

/// Waking for each line of each liveness check would be most of an idle agent's work.
const CHATTER_PAUSE: Duration = Duration::from_millis(250);
const PING_DEADLINE: Duration = Duration::from_secs(3);
/// How long a request may go unanswered without DPD: strongSwan's own default.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(165);

pub struct Watcher {
    layout: watch::Sender<Arc<Layout>>,
    task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub async fn start(
        run: &Path,
        router: RouterId,
        layout: Arc<Layout>,
        events: Events,
    ) -> Result<Self, Error> {
        let mut client = Client::connect(run).await?;
        for event in ["ike-updown", "child-updown", "log"] {
            client.subscribe(event).await?;
        }
        let (sender, layout) = watch::channel(layout);
        let mut follower = Follower {
            router,
            layout,
            events,
            sas: Followed::default(),
            expects_chatter: false,
            calm: Calm::Stirred,
        };
        let task = tokio::spawn(async move {
            let Err(error) = follower.follow(client).await;
            tracing::warn!(%router, "lost the IPsec daemon: {error}");
            follower.tell(DaemonEvent::Lost);
        });
        Ok(Self { layout: sender, task: AbortOnDropHandle::new(task) })
    }

    /// The layout that was last applied, unless the daemon has been lost since.
    pub fn layout(&self) -> Option<Arc<Layout>> {
        (!self.task.is_finished()).then(|| self.layout.borrow().clone())
    }

    pub fn set_layout(&self, layout: Arc<Layout>) {
        self.layout.send_replace(layout);
    }
}

struct Follower {
    router: RouterId,
    layout: watch::Receiver<Arc<Layout>>,
    events: Events,
    sas: Followed,
    expects_chatter: bool,
    calm: Calm,
}

/// How long the SAs have been left alone.
#[derive(PartialEq)]
enum Calm {
    Stirred,
    SinceLastBeat,
    Settled,
}

impl Follower {
    fn tell(&self, event: DaemonEvent) {
        let _ = self.events.send((self.router, event));
    }

    async fn follow(&mut self, mut client: Client) -> Result<Infallible, Error> {
        loop {
            let beat = next_beat();
            tokio::pin!(beat);
            loop {
                tokio::select! {
                    packet = client.receive() => self.handle(&mut client, packet?).await?,
                    () = &mut beat => break,
                }
                if client.is_drained() && mem::take(&mut self.expects_chatter) {
                    client = client.deaf_during(next_multiple(CHATTER_PAUSE)).await?;
                }
            }
            client.send("version", &Request::default()).await?;
            let packet = timeout(PING_DEADLINE, client.receive()).await;
            self.handle(&mut client, packet.map_err(|_| Error::Silent)??).await?;
            if self.calm == Calm::SinceLastBeat {
                self.tell(DaemonEvent::Settled);
            }
            self.calm = if self.calm == Calm::Stirred { Calm::SinceLastBeat } else { Calm::Settled };
        }
    }

    async fn handle(&mut self, client: &mut Client, packet: Packet) -> Result<(), Error> {
        match packet {
            Packet::Log(entry) => self.read(client, entry.root()).await?,
            Packet::Event(_) => {
                self.calm = Calm::Stirred;
                self.tell(DaemonEvent::Changed);
            }
            Packet::Reply(_) | Packet::Unknown => {}
        }
        Ok(())
    }

    async fn read(&mut self, client: &mut Client, entry: Section<'_>) -> Result<(), Error> {
        let line = entry.text("msg");
        let (Some(id), meaning) = (entry.parsed::<u64>("ikesa-uniqueid"), meaning(&line)) else {
            return Ok(());
        };
        if meaning == Meaning::Chatter {
            self.expects_chatter |= begins_liveness_check(&line);
            return Ok(());
        }
        if mem::replace(&mut self.calm, Calm::Stirred) == Calm::Settled {
            self.tell(DaemonEvent::Stirred);
        }
        let sa = self.sas.sa(id);
        let failure = sa.note(&meaning);
        sa.unanswered_since.take_if(|_| meaning == Meaning::Retransmit(1));

        let layout = self.layout.borrow().clone();
        let members = members_of(&layout, &entry.text("ikesa-name"), sa.initiator);
        let has_timed_out = matches!(meaning, Meaning::Retransmit(_))
            && sa.unanswered_since.get_or_insert_with(Instant::now).elapsed() >= patience(&members);
        let failure = failure.or(has_timed_out.then(|| sa.silence()));
        members
            .iter()
            .flat_map(|member| progress::events(member.id, &line, failure))
            .for_each(|event| self.tell(event));
        if has_timed_out {
            let request = Request::default().with("ike-id", id).with("force", "yes").with("timeout", -1);
            client.send("terminate", &request).await?;
        }
        Ok(())
    }
}

fn members_of<'a>(layout: &'a Layout, name: &str, initiator: Option<IpAddr>) -> Vec<&'a Member> {
    // An inherited IKE SA is named after one of its connections.
    let inherited = name.parse().ok().and_then(|id| layout.member(id)).map(|(peer, _)| peer);
    match layout.peers.get(inherited.unwrap_or(name)) {
        Some(members) => members.iter().collect(),
        None if name.starts_with("ike_") => Vec::new(),
        None => {
            layout.members().map(|(_, member)| member).filter(|m| Some(m.tunnel.peer) == initiator).collect()
        }
    }
}

/// For IKEv2 charon has only one timeout for all connections, so the connection's own is applied here.
/// It counts from the peer's last packet, and the first probe goes out one interval after that.
fn patience(members: &[&Member]) -> Duration {
    let probing = members
        .iter()
        .map(|member| member.tunnel.settings.dpd)
        .filter(|dpd| dpd.action != DpdAction::Disabled);
    let seconds = probing.map(|dpd| dpd.timeout.saturating_sub(dpd.interval).max(2)).min();
    seconds.map_or(DEFAULT_PATIENCE, |seconds| Duration::from_secs(seconds.into()))
}
