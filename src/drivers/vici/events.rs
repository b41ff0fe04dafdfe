//! charon's events and log, as VICI sends them.

use std::{mem, path::Path, pin::Pin, time::Duration};

use anyhow::Result;
use tokio::time::timeout;

use crate::{
    drivers::{
        charon::log::{begins_liveness_check, meaning},
        events::{Event, EventSource, LogLine, Meaning},
    },
    retry::next_multiple,
    vici::{Client, Error, Packet, Request, Section},
};

/// Waking for each line of each liveness check would be most of an idle agent's work.
const CHATTER_PAUSE: Duration = Duration::from_millis(250);
const PING_DEADLINE: Duration = Duration::from_secs(3);

pub struct Subscription {
    /// The client is taken out while it is paused, and lost if that fails.
    client: Option<Client>,
    expects_chatter: bool,
}

impl Subscription {
    pub async fn open(run: &Path) -> Result<Self> {
        let mut client = Client::connect(run).await?;
        for event in ["ike-updown", "child-updown", "log"] {
            client.subscribe(event).await?;
        }
        Ok(Self { client: Some(client), expects_chatter: false })
    }

    fn client(&mut self) -> Result<&mut Client, Error> {
        self.client.as_mut().ok_or(Error::Closed)
    }

    fn translate(&mut self, packet: Packet) -> Vec<Event> {
        match packet {
            Packet::Log(entry) => Vec::from_iter(self.log_line(entry.root()).map(Event::Logged)),
            Packet::Event(_) => vec![Event::SasChanged],
            Packet::Reply(_) | Packet::Unknown => Vec::new(),
        }
    }

    fn log_line(&mut self, entry: Section) -> Option<LogLine> {
        let (ike, text) = (entry.parsed("ikesa-uniqueid")?, entry.text("msg"));
        let meaning = meaning(&text);
        if meaning == Meaning::Chatter {
            self.expects_chatter |= begins_liveness_check(&text);
            return None;
        }
        let name = entry.text("ikesa-name").into();
        Some(LogLine { ike: Some(ike), name, connection: None, text: text.into(), meaning })
    }
}

impl EventSource for Subscription {
    async fn read(
        &mut self,
        beat: Pin<&mut (impl Future<Output = ()> + Send)>,
    ) -> Result<Option<Vec<Event>>> {
        let must_pause = |client: &mut Client| client.is_drained() && mem::take(&mut self.expects_chatter);
        if let Some(client) = self.client.take_if(must_pause) {
            self.client = Some(client.deaf_during(next_multiple(CHATTER_PAUSE)).await?);
        }
        let packet = tokio::select! {
            packet = self.client()?.receive() => packet?,
            () = beat => return Ok(None),
        };
        Ok(Some(self.translate(packet)))
    }

    async fn check(&mut self) -> Result<Vec<Event>> {
        let client = self.client()?;
        client.send("version", &Request::default()).await?;
        let packet = timeout(PING_DEADLINE, client.receive()).await.map_err(|_| Error::Silent)??;
        Ok(self.translate(packet))
    }

    async fn abandon(&mut self, ike: u64) -> Result<()> {
        let request = Request::default().with("ike-id", ike).with("force", "yes").with("timeout", -1);
        Ok(self.client()?.send("terminate", &request).await?)
    }
}
