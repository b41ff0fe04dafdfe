//! The part of a pass that replaces a daemon: whether it must go, and what becomes of its SAs.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Daemon, Supervisor, inheritance, loggers::log};
use crate::{
    drivers::{
        backend::{Backend, Silent, plain_version},
        context::{Home, RouterContext},
        selection::Selection,
        state::State,
    },
    model::{DaemonDetails, Depth, IkeVersion, Invalid, Job, RouterId, Settings},
    namespace::{self, Inspection, Retirement},
};

/// A daemon is hung if it stays silent this much longer without wanting the CPU.
const HUNG_AFTER: Duration = Duration::from_secs(15);
/// One that is busy all this time without answering is in a loop.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_millis(500);

/// What does not change while a daemon runs.
pub(super) struct Identity {
    version: String,
    inspection: Inspection,
    lacks_ikev1: OnceLock<bool>,
}

impl<B: Backend> Supervisor<B> {
    /// Has the next full pass replace the router's daemon. Returns false if there is none.
    pub fn restart(&self, router: RouterId) -> bool {
        self.with_daemon(router, |daemon| daemon.must_restart = true).is_some()
    }

    /// Returns `None` if the daemon is dead, hung or to be restarted. A pass that could replace it waits for a slow one.
    pub(super) async fn list_patiently(
        &self,
        context: &RouterContext<'_>,
        home: &Home,
    ) -> Result<Option<State>> {
        let must_restart = self.with_daemon(context.job.id, |daemon| daemon.must_restart) == Some(true);
        if context.is_new || (context.may_start && must_restart) {
            return Ok(None);
        }
        let (began, mut last_busy) = (Instant::now(), None);
        loop {
            match self.backend.list(home).await {
                Err(error) if error.is::<Silent>() => {}
                answer => return answer,
            }
            if !context.may_start {
                return Ok(None);
            }
            if last_busy.is_none() || namespace::is_daemon_busy(&home.namespace, &home.directory).await? {
                last_busy = Some(Instant::now());
            }
            if last_busy.is_some_and(|at| at.elapsed() >= HUNG_AFTER) || began.elapsed() >= LONGEST_SILENCE {
                log!(
                    warn,
                    B,
                    "driver",
                    "{} is hung: it has not answered for {} s",
                    B::DAEMON,
                    began.elapsed().as_secs()
                );
                return Ok(None);
            }
            sleep(PAUSE).await;
        }
    }

    /// Ends what is left of the daemon without a word to its peers, and keeps its SAs. Returns false, having done
    /// nothing, if no SA could be kept.
    pub(super) async fn inherit_sas(&self, context: &RouterContext<'_>, home: &Home) -> Result<bool> {
        let Some(priority) = self.backend.inherited_priority() else { return Ok(false) };
        if context.is_new || !home.namespace.has_live_sas().await? {
            return Ok(false);
        }
        namespace::kill_daemons(&home.namespace, &home.directory).await?;
        home.namespace.inherit_sas(priority).await?;
        log!(info, B, "driver", "the kernel's SAs carry on without their daemon");
        // What is no longer wanted must end even if the next daemon does not start.
        self.settle_inherited(home, context.job, &State::default()).await?;
        Ok(true)
    }

    /// Call it before the next daemon negotiates. A kernel that cannot do this costs a packet or two.
    pub(super) async fn hold_early_packets(&self, home: &Home) {
        match home.namespace.hold_early_packets().await {
            Ok(serve) => {
                let task = AbortOnDropHandle::new(tokio::spawn(serve));
                self.with_daemon(home.namespace.router(), |daemon| daemon.early_packets = Some(task));
            }
            Err(error) => log!(warn, B, "driver", "a new SA may lose its first packets: {error:#}"),
        }
    }

    pub(super) async fn settle_inherited(&self, home: &Home, job: &Job, state: &State) -> Result<()> {
        if self.with_daemon(job.id, |daemon| daemon.may_have_inherited) == Some(false) {
            return Ok(());
        }
        let listed = home.namespace.inherited_sas().await?;
        let digests =
            if listed.is_empty() { Default::default() } else { home.namespace.settings_digests().await? };
        let memory = self.memory(job.id);
        let retirement = memory.lock().inheritance.settle(listed, &digests, job, state, Instant::now());
        if retirement != Retirement::default() {
            home.namespace.retire_sas(retirement).await?;
        }
        self.with_daemon(job.id, |daemon| daemon.may_have_inherited = !memory.lock().inheritance.is_empty());
        Ok(())
    }

    /// Call it after the SAs of other settings have ended, inherited ones included.
    pub(super) async fn note_settings(&self, home: &Home, job: &Job, selection: &Selection) {
        let digests = inheritance::digests(job, selection);
        if self.with_daemon(job.id, |daemon| daemon.noted == digests) == Some(true) {
            return;
        }
        match home.namespace.set_settings_digests(digests.clone()).await {
            Ok(()) => drop(self.with_daemon(job.id, |daemon| daemon.noted = digests)),
            Err(error) => log!(warn, B, "driver", "{error:#}"),
        }
    }

    /// Reads what does not change, once for each daemon. A failure costs only the details.
    pub(super) async fn identify(&self, home: &Home) {
        let router = home.namespace.router();
        if self.with_daemon(router, |daemon| daemon.identity.is_some()) != Some(false) {
            return;
        }
        let Ok(Some(inspection)) = Inspection::of(&home.namespace).await else { return };
        let Ok(said) = self.backend.version(home).await else { return };
        let identity = Identity { version: plain_version(&said), inspection, lacks_ikev1: OnceLock::new() };
        self.with_daemon(router, |daemon| daemon.identity = Some(identity));
    }

    /// Returns why the router's daemon, or the kernel, will never make an SA with these settings.
    pub(super) async fn why_impossible(&self, job: &Job, settings: &Settings) -> Option<Invalid> {
        if settings.ike.version == IkeVersion::V1
            && let Some(why) = self.why_no_ikev1(job.id)
        {
            return Some(why);
        }
        let missing = namespace::missing_algorithm_for(&settings.ipsec, job.depth == Depth::Full).await?;
        let uses_kernel = |daemon: &mut Daemon| {
            Some(!B::encrypts_by_itself(&daemon.identity.as_ref()?.inspection.present_files()))
        };
        self.with_daemon(job.id, uses_kernel)??.then(|| {
            let cure = "choose another in the IPsec policy, or install the kernel's module for it";
            Invalid(format!("this chassis's kernel cannot do {missing}; {cure}"))
        })
    }

    /// A charon without IKEv1 loads the connection, and says nothing of it.
    fn why_no_ikev1(&self, router: RouterId) -> Option<Invalid> {
        let ask = |daemon: &mut Daemon| {
            let Identity { version, inspection, lacks_ikev1 } = daemon.identity.as_ref()?;
            lacks_ikev1.get_or_init(|| B::lacks_ikev1(&inspection.present_files())).then(|| {
                let cure = "use IKEv2 in the IKE policy, or install a build that has IKEv1";
                Invalid(format!("this {} {version} was built without IKEv1; {cure}", B::DAEMON))
            })
        };
        self.with_daemon(router, ask).flatten()
    }

    pub(super) fn describe(&self, Identity { version, inspection, .. }: &Identity) -> DaemonDetails {
        let replaced_files: Vec<_> =
            inspection.replaced_files().map(|path| path.display().to_string()).collect();
        let predates_sandbox = self.common.sandbox.is_some() && inspection.missing_walls.is_none();
        DaemonDetails {
            program: B::DAEMON.into(),
            version: version.clone(),
            pid: inspection.pid.as_raw(),
            stale: predates_sandbox || !replaced_files.is_empty(),
            replaced_files,
            sandboxed: inspection.missing_walls.is_some(),
            missing_walls: inspection.missing_walls.clone().unwrap_or_default(),
        }
    }
}
