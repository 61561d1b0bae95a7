//! From a spec to a sealed pod, with every wait on the way.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::admission::Standing;
use super::cluster::{Pauses, PodObject, plain};
use super::manifest::{START_LIMIT, check_admitted};
use super::pod::Pod;
use super::status::Status;
use super::{DEFAULT_WAIT, Kubernetes};
use crate::{Booted, Loss, Machine, Party, Spec};

const TICK: Duration = Duration::from_secs(1);
/// Room that a pod has only just freed takes a moment to count.
const SETTLING: Duration = Duration::from_secs(2);
/// A party's other sandboxes use up their lifetime while they wait, and have 30 minutes to spare.
const HOLDING_LIMIT: Duration = Duration::from_secs(1200);

struct Launch<'a> {
    backend: &'a Kubernetes,
    party: &'a Party,
    pod: Pod,
    patience: Duration,
    blocked_since: Option<Instant>,
    holding_since: Option<Instant>,
}

impl Kubernetes {
    pub(super) async fn launch(&self, party: &Party, spec: &Spec) -> Result<Booted> {
        let stopped = "the study was stopped";
        let images = party.stopping.run_until_cancelled(self.images.of(spec)).await;
        let (image, sealer_image) = images.context(stopped)??;
        let manifest = self.manifest(spec, &image, &sealer_image);
        let name = manifest.name_any();
        let (status, place) = (self.watch.follow(&name), self.admission.enter(party.age));
        let mut launch = Launch {
            backend: self,
            party,
            pod: Pod::new(self.cluster.clone(), name, status, place),
            patience: self.settings.wait.unwrap_or(DEFAULT_WAIT),
            blocked_since: None,
            holding_since: None,
        };
        let sealed = party.stopping.run_until_cancelled(async {
            launch.create(&manifest).await?;
            let container = launch.wait_until_running().await?;
            launch.pod.seal(&container, spec).await
        });
        match sealed.await.context(stopped).flatten() {
            Ok((reader, writer)) => Ok(Booted { reader, writer, machine: Box::new(launch.pod) }),
            Err(error) => {
                launch.pod.destroy().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
                Err(error)
            }
        }
    }
}

impl Launch<'_> {
    async fn create(&mut self, manifest: &PodObject) -> Result<()> {
        let (cluster, name) = (&self.backend.cluster, manifest.name_any());
        while self.party.has_given_way() && self.pod.place.an_older_party_is_blocked() {
            self.check_party()?;
            sleep(TICK).await;
        }
        let (options, mut pauses) = (Default::default(), Pauses::default());
        let admitted = loop {
            match cluster.ask(|| cluster.pods.create(&options, manifest)).await {
                // An earlier try went through, and its answer was lost.
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    break cluster.ask(|| cluster.pods.get(&name)).await.map_err(plain)?;
                }
                Err(kube::Error::Api(status)) if is_over_quota(&status.message) => {
                    let reason = status.message.split_once("forbidden: ");
                    self.be_blocked(reason.map_or(&*status.message, |(_, reason)| reason))?;
                    self.check_party()?;
                    sleep(pauses.next()).await;
                }
                created => break created.map_err(refusal)?,
            }
        };
        self.backend.watch.expect(&name);
        self.pod.exists = true;
        check_admitted(&manifest.spec, &admitted.spec)
    }

    /// Gives the id of the agent's container.
    async fn wait_until_running(&mut self) -> Result<String> {
        let (mut placed_at, mut troubled_since) = (None, None);
        loop {
            let status = self.pod.status.borrow_and_update().clone();
            if matches!(status, Status::Starting(_) | Status::Running(_)) && placed_at.is_none() {
                self.pod.place.set(Standing::Placed);
                placed_at = Some(Instant::now());
            }
            match status {
                Status::Running(container) => {
                    self.pod.place.note_progress();
                    return Ok(container);
                }
                Status::Unplaced(reason) => match reason {
                    Some(reason) => self.be_blocked(&reason)?,
                    None => self.check_stall("no scheduler has looked at the pod")?,
                },
                Status::Starting(Some(trouble)) => {
                    self.backend.admission.announce("a container to start", &trouble);
                    ensure!(
                        troubled_since.get_or_insert_with(Instant::now).elapsed() < self.patience,
                        "the node cannot start the pod: {trouble}\ncheck that nodes reach the registry, \
                         and name a `pull_secret` under [sandbox] if it needs one"
                    );
                }
                Status::Starting(None) => {}
                Status::Ended(Loss::Infra(cause) | Loss::GuestBroken(cause)) => bail!(cause),
                Status::Ended(Loss::OutOfMemory) => {
                    bail!("the pod has too little memory to start; raise `memory`")
                }
            }
            ensure!(
                placed_at.is_none_or(|at| at.elapsed() < START_LIMIT),
                "the node did not start the pod in an hour; see `kubectl get events`"
            );
            self.check_party()?;
            let _ = timeout(TICK, self.pod.status.changed()).await;
        }
    }

    fn be_blocked(&mut self, reason: &str) -> Result<()> {
        let place = &self.pod.place;
        place.set(Standing::Blocked);
        if self.blocked_since.get_or_insert_with(Instant::now).elapsed() < SETTLING {
            return Ok(());
        }
        self.backend.admission.announce("room in the cluster", reason);
        if place.party_holds_room() && place.an_older_party_is_blocked() {
            self.party.give_way();
        }
        self.check_stall(reason)
    }

    fn check_stall(&mut self, reason: &str) -> Result<()> {
        let has_settled = self.blocked_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING;
        ensure!(
            !has_settled || self.pod.place.stalled_for() < self.patience,
            "the cluster has had no room for a pod in {} s: {reason}\nlower `memory` or `cpus` under \
             [sandbox], make room, or raise `wait`",
            self.patience.as_secs()
        );
        Ok(())
    }

    fn check_party(&mut self) -> Result<()> {
        ensure!(!self.party.is_giving_way(), "the pod gave way to an earlier run");
        if self.pod.place.party_holds_room() {
            ensure!(
                self.holding_since.get_or_insert_with(Instant::now).elapsed() < HOLDING_LIMIT,
                "some of a run's pods waited too long for the rest; lower --jobs, or make room"
            );
        }
        Ok(())
    }
}

fn is_over_quota(message: &str) -> bool {
    ["exceeded quota", "status unknown for quota"].iter().any(|words| message.contains(words))
}

fn refusal(error: kube::Error) -> anyhow::Error {
    let cause = format!("{:#}", plain(error));
    let advice = match cause.contains("PodSecurity") {
        true => "\nits namespace must allow a privileged container; see deploy/kubernetes.yaml",
        false => "",
    };
    anyhow::anyhow!("the cluster did not take the pod: {cause}{advice}")
}
