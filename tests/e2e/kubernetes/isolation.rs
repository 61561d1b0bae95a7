use ceteris_sandbox::{Backend, Command, Sandbox};
use ceteris_tests::assert_contains;

use super::*;

#[tokio::test]
async fn the_agent_finds_nothing_of_the_cluster_and_its_stream_reaches_no_log() {
    let Some(namespace) = Namespace::new("sealed") else { return };
    let (backend, spec) = namespace.backend(None).await;
    let (sandbox, _) = Sandbox::start(&backend, &spec).await.unwrap();
    let script = "env | grep KUBERNETES_; ls /var/run/secrets 2>/dev/null; grep -w 00010000 /proc/net/unix; \
                  for path in /opt/ceteris/guest/pod /dev/termination-log; do touch $path 2>/dev/null && echo $path; done; \
                  grep -Lx down /sys/class/net/*/operstate; getent hosts sandbox | xargs; grep Seccomp: /proc/self/status";
    let argv = ["sh", "-c", script].map(String::from).into();
    let command = Command { argv, directory: "/".into(), ..Command::default() };
    let (_input, process) = sandbox.run(command).await.unwrap();
    assert_eq!(
        String::from_utf8(process.collect().await.unwrap().0).unwrap(),
        "/sys/class/net/lo/operstate\n127.0.0.1 localhost sandbox\nSeccomp:\t2\n"
    );
    assert_eq!(namespace.kubectl(&format!("logs {} --all-containers", namespace.pods()[0])), "");
    sandbox.destroy().await.unwrap();
    assert_eq!(namespace.pods(), [""; 0]);
}

/// Has the cluster change every pod of the namespace, and gives the reason for which one is refused.
async fn refusal_after(name: &str, patch: &str) -> Option<String> {
    let namespace = Namespace::new(name)?;
    let name = &namespace.name;
    namespace.apply(&format!(
        r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {{name: {name}}}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {name}}}}}
    resourceRules: [{{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}}]
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{{op: 'add', path: '/spec/subdomain', value: 'changed'}}, JSONPatch{{{patch}}}]"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {{name: {name}}}
spec: {{policyName: {name}}}"#
    ));
    let trial = "{apiVersion: v1, kind: Pod, metadata: {name: trial}, spec: {containers: \
                 [{name: a, image: a}, {name: b, image: b, securityContext: {privileged: true}}]}}";
    wait_until("the policy is in force", || {
        let line = format!("-n {name} create --dry-run=server -o yaml -f -");
        namespace.cluster.try_kubectl(&line, &format!("---\n{trial}")).stdout.contains("changed")
    });
    let (backend, spec) = namespace.backend(None).await;
    let refusal = backend.boot(&spec).await.err().unwrap().to_string();
    assert_eq!(namespace.pods(), [""; 0]);
    Some(refusal)
}

#[tokio::test]
async fn a_pod_whose_network_cannot_be_removed_is_refused() {
    let patch =
        "op: 'replace', path: '/spec/containers/1/securityContext/privileged', value: false";
    let Some(refusal) = refusal_after("unprivileged", patch).await else { return };
    assert_contains(&refusal, &["the pod is not isolated: it still has eth0"]);
}

#[tokio::test]
async fn a_pod_that_the_cluster_opens_up_is_refused() {
    let patch = "op: 'add', path: '/spec/shareProcessNamespace', value: true";
    let Some(refusal) = refusal_after("opened", patch).await else { return };
    assert_contains(&refusal, &["the pod is not isolated", "changed its shareProcessNamespace"]);
}
