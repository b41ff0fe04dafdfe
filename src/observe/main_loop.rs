//! The way from the control socket and the metrics' listener to the rest of the agent.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, oneshot},
    time::timeout,
};

use super::{
    Logs, Overview, PeerSettings,
    protocol::{Answer, Asked, Errand, ErrandRequest, Question, Reply, Request},
};
use crate::{
    model::{ConnectionId, Details, RouterId},
    namespace,
};

const COUNTERS_TIMEOUT: Duration = Duration::from_secs(3);

/// The main loop answers with the settings, or with why there are none.
pub(crate) type SettingsRequest = (ConnectionId, oneshot::Sender<Result<PeerSettings, String>>);

#[derive(Clone)]
pub(crate) struct MainLoop {
    questions: UnboundedSender<Asked>,
    /// The main loop sets these whenever it answers with a snapshot.
    pub details: Arc<Mutex<Details>>,
    pub logs: Arc<Mutex<Logs>>,
    /// This has a router's daemon replaced, and returns false if there is none.
    restart: Arc<dyn Fn(RouterId) -> bool + Send + Sync>,
    pub errands: Option<UnboundedSender<ErrandRequest>>,
    pub settings: Option<UnboundedSender<SettingsRequest>>,
}

impl MainLoop {
    pub fn new(questions: UnboundedSender<Asked>) -> Self {
        let (details, logs) = Default::default();
        Self { questions, details, logs, restart: Arc::new(|_| false), errands: None, settings: None }
    }

    pub fn restarting_with(self, restart: impl Fn(RouterId) -> bool + Send + Sync + 'static) -> Self {
        Self { restart: Arc::new(restart), ..self }
    }

    /// Returns `None` if the agent is stopping.
    pub(super) async fn answer(&self, request: Request) -> Option<Reply> {
        Some(match request {
            Request::RestartDaemon(router) => Reply::Other(self.restart(router)),
            Request::Errand(errand) => Reply::Other(self.run_errand(errand).await?),
            Request::PeerSettings(id) => self.peer_settings(id).await?,
            Request::Messages(id) | Request::Follow(id) => Reply::Messages(self.logs.lock().recent(id)),
            Request::Other(question) => self.ask(question).await?,
        })
    }

    fn restart(&self, router: RouterId) -> Answer {
        if !(self.restart)(router) {
            return Answer::Refused(format!("router {router} has no IPsec daemon on this chassis"));
        }
        tracing::info!(%router, "replacing the IPsec daemon at the operator's request");
        Answer::Text(format!("The daemon of router {router} is being replaced.\n"))
    }

    async fn run_errand(&self, errand: Errand) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.errands.as_ref()?.send((errand, reply)).ok()?;
        answer.await.ok()
    }

    async fn peer_settings(&self, id: ConnectionId) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.settings.as_ref()?.send((id, reply)).ok()?;
        Some(match answer.await.ok()? {
            Ok(settings) => Reply::PeerSettings(Box::new(settings)),
            Err(why) => Reply::Other(Answer::Refused(why)),
        })
    }

    async fn ask(&self, question: Question) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.questions.send(Asked { question, reply }).ok()?;
        let snapshot = match answer.await.ok()? {
            Answer::Status(snapshot) => *snapshot,
            other => return Some(Reply::Other(other)),
        };
        let mut overview = Overview { snapshot, details: self.details.lock().clone() };
        add_counters(&mut overview).await;
        Some(Reply::Status(Box::new(overview)))
    }

    pub(super) async fn overview(&self) -> Option<Overview> {
        let Reply::Status(overview) = self.ask(Question::Status).await? else { return None };
        Some(*overview)
    }
}

async fn add_counters(Overview { snapshot, details }: &mut Overview) {
    let routers: Vec<_> = snapshot.routers.iter().map(|router| router.id).collect();
    if let Ok(Ok(read)) = timeout(COUNTERS_TIMEOUT, namespace::read_counters(routers.clone())).await {
        details.counters =
            read.into_iter().filter_map(|(router, counters)| Some((router, counters.ok()?))).collect();
    }
    details.uncounted = routers.into_iter().filter(|router| !details.counters.contains_key(router)).collect();
}
