//! The part of a pass that finds out what a daemon is, and what it or the kernel cannot do.

use std::sync::{OnceLock, atomic::Ordering};

use super::{Daemon, Supervisor};
use crate::{
    drivers::{
        backend::{Backend, plain_version},
        context::{Home, Observations},
        selection::Selection,
    },
    model::{DaemonDetails, Depth, IkeVersion, Invalid, Job, Observed, RouterId},
    namespace::{self, Inspection},
};

/// What does not change while a daemon runs.
pub(super) struct Identity {
    version: String,
    inspection: Inspection,
    lacks_ikev1: OnceLock<bool>,
}

impl<B: Backend> Supervisor<B> {
    /// Reads what does not change, once for each daemon. A failure costs only the details.
    pub(super) async fn identify(&self, home: &Home) {
        let router = home.namespace.router();
        if self.with_daemon(router, |daemon| daemon.identity.is_some()) != Some(false) {
            return;
        }
        let Ok(Some(inspection)) = Inspection::of(&home.namespace).await else { return };
        let Ok(said) = self.backend.version(home).await else { return };
        self.note_esp(&inspection);
        let identity = Identity { version: plain_version(&said), inspection, lacks_ikev1: OnceLock::new() };
        self.with_daemon(router, |daemon| daemon.identity = Some(identity));
    }

    /// Finds out where ESP is from a daemon that is being adopted, unless another has shown it. Otherwise the daemon
    /// would be loaded twice for nothing.
    pub(super) async fn locate_esp(&self, home: &Home) {
        let is_known = self.daemons.lock().values().any(|daemon| daemon.identity.is_some());
        if !is_known && let Ok(Some(inspection)) = Inspection::of(&home.namespace).await {
            self.note_esp(&inspection);
        }
    }

    fn note_esp(&self, inspection: &Inspection) {
        self.is_esp_in_user_space
            .fetch_or(B::encrypts_by_itself(&inspection.present_files()), Ordering::Relaxed);
    }

    /// Refuses each connection that is down because the router's daemon, or the kernel, can never make its SA.
    pub(super) async fn refuse_impossible(&self, job: &Job, selection: &Selection, seen: &mut Observations) {
        let down = selection.tunnels().filter(|(id, _)| seen.get(id) == Some(&Observed::Down));
        let down: Vec<_> = down.collect();
        let is_identified = self.with_daemon(job.id, |daemon| daemon.identity.is_some()) == Some(true);
        let uses_kernel = is_identified && !self.is_esp_in_user_space.load(Ordering::Relaxed);
        if job.depth == Depth::Full && !down.is_empty() {
            namespace::forget_missing_algorithms();
        }
        for (id, tunnel) in down {
            let is_v1 = tunnel.settings.ike.version == IkeVersion::V1;
            if let Some(why) = is_v1.then(|| self.why_no_ikev1(job.id)).flatten() {
                seen.insert(id, Observed::Refused(why));
            } else if uses_kernel
                && let Some(missing) = namespace::missing_algorithm_for(&tunnel.settings.ipsec).await
            {
                let cure = "choose another in the IPsec policy, or install the kernel's module for it";
                seen.insert(
                    id,
                    Observed::Refused(Invalid(format!("this chassis's kernel cannot do {missing}; {cure}"))),
                );
            }
        }
    }

    /// A charon without IKEv1 loads the connection, and says nothing of it.
    fn why_no_ikev1(&self, router: RouterId) -> Option<Invalid> {
        let ask = |daemon: &mut Daemon| {
            let Identity { version, inspection, lacks_ikev1, .. } = daemon.identity.as_ref()?;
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
