//! The connection to an API server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use k8s_openapi::api::core::v1::PodStatus;
use kube::api::{ApiResource, DeleteParams, GroupVersionKind, Object};
use kube::client::AuthError;
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::Settings;

/// The spec stays as the server gave it, so that a field that we do not know of is still seen.
pub(super) type PodObject = Object<Value, PodStatus>;

/// However many runs start together.
const MAX_REQUESTS: usize = 16;
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);
/// For an API server to come back.
const OUTAGE: Duration = Duration::from_secs(180);
/// A server that has only just started denies everything, until it has read its roles.
const WARM_UP: Duration = Duration::from_secs(30);
const SIGN_IN_FAILED: &str = "the kubeconfig's sign-in failed; `kubectl get pods` shows why";
const PERMISSIONS: [(&str, &str); 7] = [
    ("create", ""),
    ("delete", ""),
    ("get", ""),
    ("list", ""),
    ("watch", ""),
    ("create", "exec"),
    ("get", "exec"),
];

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Client,
    pub(super) pods: Api<PodObject>,
    pub(super) version: String,
    turns: Arc<Semaphore>,
}

impl Cluster {
    /// Finds the cluster as `kubectl` does.
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let greet = async {
            let mut config = configure(settings).await?;
            if let Some(namespace) = &settings.namespace {
                config.default_namespace.clone_from(namespace);
            }
            let client = Client::try_from(without_excluded_proxy(config)).map_err(plain)?;
            anyhow::Ok((client.apiserver_version().await.map_err(plain)?.git_version, client))
        };
        let greeted = timeout(GREETING_TIMEOUT, greet).await.map_err(Into::into).flatten();
        let (version, client) = greeted.map_err(|cause| {
            anyhow!(
                "cannot reach a Kubernetes cluster: {cause:#}\ncheck that `kubectl version` reaches it, \
                 or set KUBECONFIG or the plan's `context`"
            )
        })?;
        let pods = Api::default_namespaced_with(client.clone(), &resource("", "Pod"));
        Ok(Self { client, pods, version, turns: Arc::new(Semaphore::new(MAX_REQUESTS)) })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn check_permissions(&self) -> Result<()> {
        let kind = resource("authorization.k8s.io", "SelfSubjectAccessReview");
        let reviews: Api<Object<Value, Value>> = Api::all_with(self.client.clone(), &kind);
        let (namespace, mut missing) = (self.namespace(), Vec::new());
        for (verb, part) in PERMISSIONS {
            let asked = json!({"resourceAttributes": {
                "namespace": namespace, "verb": verb, "resource": "pods", "subresource": part,
            }});
            let (review, options) = (Object::new("", &kind, asked), Default::default());
            let answer = self.ask(|| reviews.create(&options, &review)).await.map_err(plain)?;
            if answer.status.is_none_or(|status| status["allowed"] != true) {
                missing.push(format!("{verb} pods/{part}").trim_end_matches('/').to_owned());
            }
        }
        ensure!(
            missing.is_empty(),
            "in the namespace {namespace}, you may not {}; see the Role in deploy/kubernetes.yaml, or name another `namespace`",
            missing.join(", ")
        );
        Ok(())
    }

    /// Repeats a request while the server is away or busy. `kube` itself obeys a `Retry-After`.
    pub(super) async fn ask<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> kube::Result<T> {
        let (started, mut denied_since, mut pauses) = (Instant::now(), None, Pauses::default());
        loop {
            let turn = self.turns.acquire().await;
            let answer = timeout(REQUEST_TIMEOUT, request()).await;
            drop(turn);
            match answer.map_err(|late| kube::Error::Service(late.into())).flatten() {
                Err(error) if is_passing(&error) && started.elapsed() < OUTAGE => {
                    tracing::debug!("the API server: {:#}", plain(error));
                }
                Err(error)
                    if is_denial(&error)
                        && denied_since.get_or_insert_with(Instant::now).elapsed() < WARM_UP => {}
                answer => return answer,
            }
            sleep(pauses.next()).await;
        }
    }

    /// With no grace, the server forgets the pod at once, and its node follows when it can.
    pub(super) async fn delete(&self, pod: &str, grace_s: u32) -> Result<()> {
        let options = DeleteParams::default().grace_period(grace_s);
        match self.ask(|| self.pods.delete(pod, &options)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop).map_err(plain).with_context(|| {
                format!(
                    "cannot remove the pod {pod}; run `orchestrator clean --plan` with its plan"
                )
            }),
        }
    }
}

async fn configure(settings: &Settings) -> Result<Config> {
    let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
    Ok(match (&settings.kubeconfig, &settings.context) {
        (Some(path), _) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        (None, Some(_)) => Config::from_kubeconfig(&options).await?,
        (None, None) => Config::infer().await?,
    })
}

/// `kube` takes a proxy from the environment, but not its exceptions. `kubectl` also excepts loopback.
fn without_excluded_proxy(mut config: Config) -> Config {
    let is_from_environment = ["HTTPS_PROXY", "https_proxy"]
        .iter()
        .any(|name| std::env::var(name).is_ok_and(|url| url.parse().ok() == config.proxy_url));
    let is_excepted = Matcher::from_env().intercept(&config.cluster_url).is_none()
        || config.cluster_url.host().is_some_and(ceteris_base::input::is_loopback);
    config.proxy_url.take_if(|_| is_from_environment && is_excepted);
    config
}

pub(super) fn resource(group: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
}

fn is_denial(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => {
            status.is_forbidden() && status.message.contains(" in API group ")
        }
        kube::Error::UpgradeConnection(ProtocolSwitch(code)) => code.as_u16() == 403,
        _ => false,
    }
}

fn is_passing(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => {
            status.code == 429
                || status.code >= 500
                || status.is_conflict()
                || status.message.contains("not yet ready to handle request")
        }
        kube::Error::UpgradeConnection(ProtocolSwitch(code)) => {
            code.as_u16() == 429 || code.is_server_error()
        }
        kube::Error::HyperError(_) | kube::Error::Service(_) => true,
        _ => false,
    }
}

/// The server's own words, without the dump that `kube` adds. Its account of a failed sign-in holds
/// the plug-in's arguments, variables and output, so none of that is passed on.
pub(super) fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        kube::Error::Auth(_) => anyhow!(SIGN_IN_FAILED),
        kube::Error::Service(cause) if cause.is::<AuthError>() => anyhow!(SIGN_IN_FAILED),
        other => other.into(),
    }
}

/// Ever longer, up to a few seconds.
#[derive(Default)]
pub(super) struct Pauses(Duration);

impl Pauses {
    pub fn next(&mut self) -> Duration {
        self.0 = self.0.mul_f64(1.5).clamp(Duration::from_millis(200), Duration::from_secs(10));
        self.0
    }
}
