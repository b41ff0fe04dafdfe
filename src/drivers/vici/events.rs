//! charon's events and log, as VICI sends them.

use std::{mem, path::Path, pin::Pin, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, timeout_at};

use super::sas;
use crate::{
    drivers::{
        charon::log::{Context, begins_liveness_check},
        events::{Event, EventSource, LogLine, Meaning},
        state::State,
    },
    retry::next_multiple,
    vici::{Client, Error, Packet, Request, Section},
};

/// Waking for each line of each liveness check would be most of an idle agent's work.
const CHATTER_PAUSE: Duration = Duration::from_millis(250);
/// All daemons are asked for their lists together, and this lets one wake-up read the answers.
const LIST_PAUSE: Duration = Duration::from_millis(50);
/// A list waits for each IKE SA that is busy.
const LIST_DEADLINE: Duration = Duration::from_secs(8);

pub struct Subscription {
    /// The client is taken out while it is paused, and lost if that fails.
    client: Option<Client>,
    context: Context,
    expects_chatter: bool,
    /// The commands that have been sent and not yet answered.
    open_commands: usize,
}

impl Subscription {
    pub async fn open(run: &Path) -> Result<Self> {
        let mut client = Client::connect(run).await?;
        for event in ["ike-updown", "child-updown", "log", "list-sa"] {
            client.subscribe(event).await?;
        }
        Ok(Self {
            client: Some(client),
            context: Context::default(),
            expects_chatter: false,
            open_commands: 0,
        })
    }

    fn client(&mut self) -> Result<&mut Client, Error> {
        self.client.as_mut().ok_or(Error::Closed)
    }

    async fn send(&mut self, command: &'static str, request: &Request) -> Result<()> {
        self.open_commands += 1;
        Ok(self.client()?.send(command, request).await?)
    }

    /// Hears nothing until the next multiple of `period`, unless a packet has been read in part.
    async fn pause(&mut self, period: Duration) -> Result<(), Error> {
        if let Some(client) = self.client.take_if(|client| client.is_drained()) {
            self.client = Some(client.deaf_during(next_multiple(period)).await?);
        }
        Ok(())
    }

    fn translate(&mut self, packet: Packet) -> Vec<Event> {
        match packet {
            Packet::Log(entry) => Vec::from_iter(self.log_line(entry.root()).map(Event::Logged)),
            Packet::Event(_) => vec![Event::SasChanged],
            Packet::Reply(_) | Packet::Unknown => {
                self.open_commands = self.open_commands.saturating_sub(1);
                Vec::new()
            }
        }
    }

    fn log_line(&mut self, entry: Section) -> Option<LogLine> {
        let (ike, text) = (entry.parsed("ikesa-uniqueid")?, entry.text("msg"));
        let meaning = self.context.meaning(ike, &text);
        if meaning == Meaning::Chatter {
            self.expects_chatter |= begins_liveness_check(&text);
            return None;
        }
        let (name, remark) = (entry.text("ikesa-name").into(), self.context.remark(ike, &text));
        Some(LogLine { ike: Some(ike), name, connection: None, text: text.into(), meaning, remark })
    }
}

impl EventSource for Subscription {
    async fn read(
        &mut self,
        beat: Pin<&mut (impl Future<Output = ()> + Send)>,
    ) -> Result<Option<Vec<Event>>> {
        if self.client()?.is_drained() && mem::take(&mut self.expects_chatter) {
            self.pause(CHATTER_PAUSE).await?;
        }
        let packet = tokio::select! {
            packet = self.client()?.receive() => packet?,
            () = beat => return Ok(None),
        };
        Ok(Some(self.translate(packet)))
    }

    async fn check(&mut self) -> Result<(Vec<Event>, Option<State>)> {
        self.send("list-sas", &Request::default()).await?;
        self.pause(LIST_PAUSE).await?;
        let (mut events, mut listed) = (Vec::new(), Vec::new());
        let (deadline, mut length) = (Instant::now() + LIST_DEADLINE, 0);
        while self.open_commands > 0 {
            match timeout_at(deadline, self.client()?.receive_named()).await.map_err(|_| Error::Silent)?? {
                (name, Packet::Event(sa)) if name == "list-sa" => listed.push(sa.within_list(&mut length)?),
                (_, Packet::Log(entry)) => {
                    events.extend(self.translate(Packet::Log(entry.within_list(&mut length)?)))
                }
                (_, packet) => events.extend(self.translate(packet)),
            }
        }
        // Without a list the watcher asks the back end for one, and that reports the fault.
        Ok((events, sas::parse(&listed).ok()))
    }

    async fn abandon(&mut self, ike: u64) -> Result<()> {
        let request = Request::default().with("ike-id", ike).with("force", "yes").with("timeout", -1);
        self.send("terminate", &request).await
    }
}
