//! The thread that writes the history. Nobody waits for it, so a full, broken or hung store costs no tunnel.

use std::{
    collections::{BTreeMap, HashMap},
    fs, iter,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{database, pruning, writer::Writer};
use crate::{
    config::HistoryLimits,
    model::{Change, ChangeKind, ConnectionId, Description, Entry, Message, RouterId, Standing},
};

/// Beyond this many waiting items, the store counts as hung and further ones are lost.
const MAX_BACKLOG: usize = 10_000;
const BATCH: usize = 500;
/// Each commit waits for the disk, so items get this long to gather.
const GATHERING: Duration = Duration::from_millis(50);
/// While items keep coming, as in a cold start, commits are this far apart.
const BETWEEN_COMMITS: Duration = Duration::from_millis(500);
/// This often the agent notes that it still watches, and tries a store again that has failed.
pub(super) const TICK: Duration = Duration::from_secs(60);
const PRUNING_INTERVAL: Duration = Duration::from_secs(3600);
const REMOVED: (ChangeKind, &str) =
    (ChangeKind::Removal, "Neutron no longer lists the connection on this chassis");
const MOVED: (ChangeKind, &str) = (ChangeKind::Move, "its router has left this chassis");

enum Item {
    Entry(Entry),
    Messages(ConnectionId, Vec<Message>),
    Flush(oneshot::Sender<()>),
}

/// The default one records nothing.
#[derive(Clone, Default)]
pub struct Recorder {
    sender: Option<Sender<Item>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    backlog: AtomicUsize,
    problem: Mutex<Option<String>>,
    /// These connections were found with the status that an earlier agent had seen since this time.
    earlier: Mutex<HashMap<ConnectionId, Timestamp>>,
}

impl Recorder {
    pub fn start(folder: &Path, limits: HistoryLimits) -> Result<Self> {
        if limits.max_bytes == 0 {
            return Ok(Self::default());
        }
        let ((sender, items), shared) = (mpsc::channel(), Arc::<Shared>::default());
        let (path, present, standings) = (database::path(folder), BTreeMap::new(), HashMap::new());
        let keeper = Keeper { path, limits, shared: shared.clone(), store: None, present, standings };
        thread::Builder::new()
            .name("history".into())
            .spawn(move || keeper.run(&items))
            .context("cannot start a thread")?;
        Ok(Self { sender: Some(sender), shared })
    }

    pub fn record(&self, entry: Entry) {
        self.send(Item::Entry(entry));
    }

    pub fn keep_messages(&self, connection: ConnectionId, messages: Vec<Message>) {
        self.send(Item::Messages(connection, messages));
    }

    fn send(&self, item: Item) {
        if let Some(sender) = self.sender.as_ref().filter(|_| !self.is_hung()) {
            self.shared.backlog.fetch_add(1, Relaxed);
            let _thread_has_ended = sender.send(item);
        }
    }

    fn is_hung(&self) -> bool {
        self.shared.backlog.load(Relaxed) >= MAX_BACKLOG
    }

    /// Waits until all that has been sent is written, or lost.
    pub async fn written(&self) {
        let (sender, done) = oneshot::channel();
        self.send(Item::Flush(sender));
        let _is_off_or_hung = done.await;
    }

    pub fn problem(&self) -> Option<String> {
        self.is_hung().then(|| "its file system does not answer".into()).or(self
            .shared
            .problem
            .lock()
            .clone())
    }

    /// Returns since when a connection had had the status in which this agent found it.
    pub fn earlier_since(&self, connection: ConnectionId) -> Option<Timestamp> {
        self.shared.earlier.lock().get(&connection).copied()
    }
}

/// The state of the `history` thread.
struct Keeper {
    path: PathBuf,
    limits: HistoryLimits,
    shared: Arc<Shared>,
    store: Option<Store>,
    /// A store that is new, or has missed something, is brought up to date with this and `standings`.
    present: BTreeMap<RouterId, Vec<Description>>,
    standings: HashMap<ConnectionId, Standing>,
}

struct Store {
    database: Connection,
    inode: u64,
    last_watched: Timestamp,
    next_pruning: Option<Instant>,
}

impl Keeper {
    fn run(mut self, items: &Receiver<Item>) {
        let mut next_commit = Instant::now();
        loop {
            let first = match items.recv_timeout(TICK) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            if !matches!(first, None | Some(Item::Flush(_))) && self.shared.backlog.load(Relaxed) < BATCH {
                thread::sleep(next_commit.saturating_duration_since(Instant::now()).max(GATHERING));
            }
            let batch: Vec<_> = first.into_iter().chain(items.try_iter()).take(BATCH).collect();
            self.shared.backlog.fetch_sub(batch.len(), Relaxed);
            // The second try has a fresh connection, and perhaps a new file.
            let outcome =
                self.write(&batch).or_else(|error| self.recover(error).and_then(|()| self.write(&batch)));
            self.report(outcome);
            next_commit = Instant::now() + BETWEEN_COMMITS;
            for item in batch {
                self.remember(item);
            }
        }
    }

    fn recover(&mut self, error: anyhow::Error) -> Result<()> {
        self.store = None;
        if database::is_damage(&error) {
            let kept = database::set_aside(&self.path)?;
            warn!("the history is damaged ({error}), and begins anew; the old file is {}", kept.display());
        }
        Ok(())
    }

    fn report(&mut self, outcome: Result<()>) {
        let problem = outcome.err().map(|error| format!("cannot write {}: {error}", self.path.display()));
        let before = std::mem::replace(&mut *self.shared.problem.lock(), problem.clone());
        match (before, &problem) {
            (None, Some(problem)) => warn!("{problem}; events are lost until that is mended"),
            (Some(_), None) => info!("the history is being recorded again"),
            _ => {}
        }
        self.store.take_if(|_| problem.is_some());
    }

    fn remember(&mut self, item: Item) {
        match item {
            Item::Entry(Entry::Listed(router, connections)) => self.replace_router(router, connections),
            Item::Entry(Entry::MovedAway(router)) => self.replace_router(router, Vec::new()),
            Item::Entry(Entry::Changed(
                id,
                _,
                Change::Found { standing, .. } | Change::State(standing, _),
            )) => {
                self.standings.insert(id, standing);
            }
            Item::Entry(Entry::Changed(..)) | Item::Messages(..) => {}
            Item::Flush(done) => {
                let _nobody_waits = done.send(());
            }
        }
    }

    fn replace_router(&mut self, router: RouterId, connections: Vec<Description>) {
        for Description { id, .. } in self.present.remove(&router).unwrap_or_default() {
            if connections.iter().all(|each| each.id != id) {
                self.standings.remove(&id);
                self.shared.earlier.lock().remove(&id);
            }
        }
        self.present.extend((!connections.is_empty()).then_some((router, connections)));
    }

    fn write(&mut self, batch: &[Item]) -> Result<()> {
        let (instant, now) = (Instant::now(), Timestamp::now());
        let inode = fs::metadata(&self.path).map(|file| file.ino()).ok();
        let open = self.store.take().filter(|store| Some(store.inode) == inode);
        let is_fresh = open.is_none();
        let mut store = open.map_or_else(|| self.open(now), Ok)?;
        let transaction =
            store.database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let writer = Writer { database: &transaction, last_watched: store.last_watched };
        if is_fresh {
            self.catch_up(&writer, now)?;
        }
        let mut is_watching = !self.standings.is_empty();
        for item in batch {
            match item {
                Item::Entry(Entry::Listed(router, connections)) => {
                    writer.list(*router, connections, REMOVED, now)?
                }
                Item::Entry(Entry::MovedAway(router)) => writer.list(*router, &[], MOVED, now)?,
                Item::Entry(Entry::Changed(id, at, change)) => {
                    is_watching = true;
                    let earlier = writer.change(*id, now - instant.saturating_duration_since(*at), change)?;
                    self.shared.earlier.lock().extend(iter::zip([*id], earlier));
                }
                Item::Messages(id, messages) => writer.keep_messages(*id, messages)?,
                Item::Flush(_) => {}
            }
        }
        if is_watching {
            transaction
                .prepare_cached("UPDATE marks SET last_watched = ?")?
                .execute([now.as_microsecond()])?;
        }
        if store.next_pruning.is_none_or(|due| due <= instant) {
            pruning::forget_the_old(&transaction, self.limits, now)?;
            store.next_pruning = Some(instant + PRUNING_INTERVAL);
        }
        pruning::make_room(&transaction, self.limits, now)?;
        transaction.commit()?;
        self.store = Some(store);
        Ok(())
    }

    fn open(&self, now: Timestamp) -> Result<Store> {
        let database = database::open_or_create(&self.path)?;
        pruning::make_room(&database, self.limits, now)?;
        pruning::shrink(&database)?;
        pruning::set_ceiling(&database, self.limits)?;
        let last_watched =
            database.query_row("SELECT last_watched FROM marks", [], |row| database::time(row, 0))?;
        Ok(Store { database, inode: fs::metadata(&self.path)?.ino(), last_watched, next_pruning: None })
    }

    fn catch_up(&self, writer: &Writer, now: Timestamp) -> Result<()> {
        for (&router, connections) in &self.present {
            writer.list(router, connections, REMOVED, now)?;
        }
        for (&id, &standing) in &self.standings {
            writer.change(
                id,
                now,
                &Change::State(standing, "earlier events could not be recorded".into()),
            )?;
        }
        Ok(())
    }
}
