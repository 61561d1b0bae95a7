# What Ceteris needs on a cluster: `kubectl apply -f deploy/kubernetes.yaml`. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: ceteris
  labels:
    # One container of each pod starts privileged, to seal the other. The agent's never is.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ceteris, namespace: ceteris}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, watch]}
  # A WebSocket starts with a GET, and newer servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  # Optional: sets the default number of jobs.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ceteris, namespace: ceteris}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ceteris}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: ceteris}
---
# Optional: sets the default number of jobs where there is no quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ceteris-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ceteris-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ceteris-nodes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: ceteris}
