//! What a cluster has room for, as far as its user may know.

use anyhow::Result;
use kube::api::DynamicObject;
use kube::{Api, Error};
use serde_json::Value;

use super::Cluster;
use super::cluster::{plain, resource};
use crate::Capacity;

/// Where neither the nodes nor a quota may be read.
const ASSUMED_CPUS: f64 = 4.0;
const ASSUMED_MEMORY_BYTES: f64 = 64.0 * (1u64 << 30) as f64;

impl Cluster {
    /// The sum of its usable nodes, or the namespace's quota if that is less.
    pub async fn capacity(&self) -> Result<Capacity> {
        let nodes = Api::all_with(self.client.clone(), &resource("", "Node"));
        let quotas =
            Api::default_namespaced_with(self.client.clone(), &resource("", "ResourceQuota"));
        let (nodes, quotas) = (list_if_allowed(nodes).await?, list_if_allowed(quotas).await?);
        let least = |name: &str, also: &[&str]| {
            let usable = nodes.iter().filter(|node| takes_our_pods(node));
            let on_nodes = usable.filter_map(|node| quantity(&node["status"]["allocatable"][name]));
            let own = [name.into(), format!("requests.{name}"), format!("limits.{name}")];
            let keys = || own.iter().map(String::as_str).chain(also.iter().copied());
            let allowed = quotas
                .iter()
                .flat_map(|quota| keys().filter_map(|key| quantity(&quota["spec"]["hard"][key])));
            allowed.chain(on_nodes.reduce(|sum, more| sum + more)).reduce(f64::min)
        };
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "rounds down")]
        Ok(Capacity {
            description: format!("Kubernetes {}", self.version),
            // A run has one core by default, so a count of pods bounds the cores that are of use.
            cpus: least("cpu", &["pods", "count/pods"]).unwrap_or(ASSUMED_CPUS) as u32,
            memory_bytes: least("memory", &[]).unwrap_or(ASSUMED_MEMORY_BYTES) as u64,
        })
    }
}

async fn list_if_allowed(api: Api<DynamicObject>) -> Result<Vec<Value>> {
    match api.list(&Default::default()).await {
        Err(Error::Api(status)) if status.is_forbidden() => Ok(Vec::new()),
        listed => Ok(listed.map_err(plain)?.into_iter().map(|object| object.data).collect()),
    }
}

fn takes_our_pods(node: &Value) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.all(|taint| taint["effect"] == "PreferNoSchedule")
}

/// Such as `1500m`, `8Gi` or `2e9`.
fn quantity(text: &Value) -> Option<f64> {
    let text = text.as_str()?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text.as_bytes()[number.len()..] {
        [] => 1.0,
        b"m" => 1e-3,
        [prefix, binary @ ..] => {
            let (_, power) =
                b"KMGTPE".iter().zip(1..).find(|(k, _)| prefix.eq_ignore_ascii_case(k))?;
            f64::powi(if binary == b"i" { 1024.0 } else { 1000.0 }, power)
        }
    };
    Some(number.parse::<f64>().ok()? * scale)
}

#[test]
fn quantities_are_read_in_every_notation() {
    let read = ["2", "1500m", "3k", "2M", "8Gi", "2e9", "lots"].map(|text| quantity(&text.into()));
    let expected = [2.0, 1.5, 3e3, 2e6, 8_589_934_592.0, 2e9].map(Some);
    assert_eq!((&read[..6], read[6]), (&expected[..], None));
}
