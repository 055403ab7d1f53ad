# Gives the lease requests of the service account in rbac.yaml a share of the API server of their
# own, so that heartbeats do not queue behind other traffic. Both objects are cluster-wide.
#
# The built-in level "leader-election" is not used: many leases there could delay the control plane's own.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: leasehold
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing:
        queues: 16
        handSize: 4
        queueLengthLimit: 50
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: leasehold
spec:
  priorityLevelConfiguration:
    name: leasehold
  # Ahead of the built-in schema "service-accounts", at 9000.
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        # One for each namespace that rbac.yaml is applied to.
        - kind: ServiceAccount
          serviceAccount:
            name: leasehold
            namespace: default
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["*"]
          # Listings and watches can be large, and stay with the other traffic.
          verbs: [get, create, update]
