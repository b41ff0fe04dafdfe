//! Requests, replies and events on charon's control socket.

use std::{fs::FileType, io, os::unix::fs::FileTypeExt, path::Path, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use tokio::{io::AsyncWriteExt, net::UnixStream, time::timeout};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{
    message::{Malformed, Message, Reader},
    request::Request,
};

/// charon closes the connection on a longer request.
pub(crate) const MAX_REQUEST: usize = 512 << 10;
/// This leaves room for one IKE SA with some thousands of children.
const MAX_REPLY: usize = 8 << 20;
/// A whole list is at most this long.
const MAX_LIST: usize = 64 << 20;
const LENGTH_FIELD: usize = 4;
const DEADLINE: Duration = Duration::from_secs(8);
const SOCKET: &str = "charon.vici";

const COMMAND_REQUEST: u8 = 0;
const COMMAND_RESPONSE: u8 = 1;
const COMMAND_UNKNOWN: u8 = 2;
const EVENT_REGISTER: u8 = 3;
const EVENT_CONFIRM: u8 = 5;
const EVENT_UNKNOWN: u8 = 6;
const EVENT: u8 = 7;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("charon's control socket: {0}")]
    Io(#[from] io::Error),
    #[error("charon closed its control socket")]
    Closed,
    #[error("charon does not answer")]
    Silent,
    #[error("charon refuses {0}: {1}")]
    Refused(&'static str, String),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Error {
    /// Whether the fault is the daemon's. Running out of descriptors, say, is no reason to replace it.
    pub fn means_dead(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
        match self {
            Self::Io(error) => {
                [NotFound, ConnectionRefused, ConnectionReset, BrokenPipe, WouldBlock].contains(&error.kind())
            }
            Self::Closed | Self::Silent => true,
            Self::Refused(..) | Self::Malformed(_) => false,
        }
    }

    /// Whether the daemon is there, but has not answered or has not taken the connection in time.
    pub(crate) fn means_silent(&self) -> bool {
        matches!(self, Self::Silent)
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl Message {
    /// Adds the message to the `length` of a list so far, and fails past the limit.
    pub(crate) fn within_list(self, length: &mut usize) -> Result<Self, Malformed> {
        *length += self.len() + size_of::<Self>();
        if *length > MAX_LIST { Err(Malformed("the list is longer than 64 MiB")) } else { Ok(self) }
    }
}

pub enum Packet {
    /// This answers a command or a registration.
    Reply(Message),
    Unknown,
    Log(Message),
    /// This is any event but `log`.
    Event(Message),
}

pub struct Client {
    frames: FramedRead<UnixStream, LengthDelimitedCodec>,
    subscriptions: Vec<&'static str>,
}

/// A frame keeps its length field, so that the buffer is empty only between frames.
fn frames(stream: UnixStream) -> FramedRead<UnixStream, LengthDelimitedCodec> {
    let codec = LengthDelimitedCodec::builder()
        .max_frame_length(MAX_REPLY)
        .length_adjustment(LENGTH_FIELD as isize)
        .num_skip(0)
        .new_codec();
    FramedRead::with_capacity(stream, codec, 4096)
}

impl Client {
    /// `run` is the directory that charon sees as `/var/run`.
    pub async fn connect(run: &Path) -> Result<Self, Error> {
        // A link could lead to another router's daemon, which would then be given this one's keys.
        let (_socket, path) = crate::storage::open_untrusted(
            &run.join(SOCKET),
            nix::fcntl::OFlag::O_PATH,
            FileType::is_socket,
        )?;
        Ok(Self { frames: frames(UnixStream::connect(path).await?), subscriptions: Vec::new() })
    }

    /// Whether all that has been read has been received.
    pub fn is_drained(&self) -> bool {
        self.frames.read_buffer().is_empty()
    }

    /// Until `pause` ends, what charon sends waits in the socket and does not wake the process. The client
    /// must be drained.
    pub async fn deaf_during(self, pause: impl Future<Output = ()>) -> Result<Self, Error> {
        let unwatched = self.frames.into_inner().into_std()?;
        pause.await;
        Ok(Self { frames: frames(UnixStream::from_std(unwatched)?), subscriptions: self.subscriptions })
    }

    pub async fn command(&mut self, command: &'static str, request: &Request) -> Result<Message, Error> {
        let (reply, _) = self.exchange(COMMAND_REQUEST, command, request).await?;
        if reply.root().text("success") == "no" {
            return Err(Error::Refused(command, reply.root().text("errmsg").into_owned()));
        }
        Ok(reply)
    }

    /// Runs a command that answers with a series of `event`s.
    pub async fn list(&mut self, command: &'static str, event: &'static str) -> Result<Vec<Message>, Error> {
        self.subscribe(event).await?;
        Ok(self.exchange(COMMAND_REQUEST, command, &Request::default()).await?.1)
    }

    /// Events that arrive before the confirmation are lost, so list what matters afterwards.
    pub async fn subscribe(&mut self, event: &'static str) -> Result<(), Error> {
        if !self.subscriptions.contains(&event) {
            self.exchange(EVENT_REGISTER, event, &Request::default()).await?;
            self.subscriptions.push(event);
        }
        Ok(())
    }

    /// Sends a command whose reply will come through `receive`.
    pub async fn send(&mut self, command: &'static str, request: &Request) -> Result<(), Error> {
        timeout(DEADLINE, self.write(COMMAND_REQUEST, command, request)).await.map_err(|_| Error::Silent)?
    }

    /// This is safe to cancel.
    pub async fn receive(&mut self) -> Result<Packet, Error> {
        Ok(self.receive_named().await?.1)
    }

    /// Also returns an event's name.
    pub(crate) async fn receive_named(&mut self) -> Result<(Bytes, Packet), Error> {
        let frame = self.frames.next().await.ok_or(Error::Closed)??.freeze();
        let rest = |reader: Reader| Message::decode(frame.slice_ref(reader.0));
        let mut reader = Reader(&frame[LENGTH_FIELD..]);
        Ok(match reader.byte()? {
            COMMAND_RESPONSE | EVENT_CONFIRM => (Bytes::new(), Packet::Reply(rest(reader)?)),
            COMMAND_UNKNOWN | EVENT_UNKNOWN => (Bytes::new(), Packet::Unknown),
            EVENT => {
                let name = frame.slice_ref(reader.name()?);
                let kind = if name == "log" { Packet::Log } else { Packet::Event };
                (name, kind(rest(reader)?))
            }
            _ => return Err(Malformed("the packet type is unknown").into()),
        })
    }

    async fn write(&mut self, kind: u8, name: &'static str, request: &Request) -> Result<(), Error> {
        let packet = request.packet(kind, name)?;
        if packet.len() > MAX_REQUEST {
            return Err(Error::Refused(name, "the request is larger than 512 KiB".into()));
        }
        let frame = [&(packet.len() as u32).to_be_bytes()[..], &packet].concat();
        Ok(self.frames.get_mut().write_all(&frame).await?)
    }

    async fn exchange(
        &mut self,
        kind: u8,
        name: &'static str,
        request: &Request,
    ) -> Result<(Message, Vec<Message>), Error> {
        let exchange = async {
            self.write(kind, name, request).await?;
            let (mut events, mut length) = (Vec::new(), 0);
            loop {
                match self.receive().await? {
                    Packet::Reply(reply) => return Ok((reply, events)),
                    Packet::Log(event) | Packet::Event(event) => events.push(event.within_list(&mut length)?),
                    Packet::Unknown => return Err(Error::Refused(name, "it is unknown".into())),
                }
            }
        };
        timeout(DEADLINE, exchange).await.map_err(|_| Error::Silent)?
    }
}
