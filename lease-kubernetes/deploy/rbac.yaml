# All that the Kubernetes store needs, in the namespace that this is applied to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leasehold
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leasehold
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    # "delete" is for the entries of waiters, for sessions, and for leases that are no longer used.
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leasehold
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leasehold
subjects:
  - kind: ServiceAccount
    name: leasehold
