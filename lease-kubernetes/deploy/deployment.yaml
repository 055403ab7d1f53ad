# Three replicas, of which one works at a time. Apply rbac.yaml first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 3
  selector:
    matchLabels:
      app: worker
  template:
    metadata:
      labels:
        app: worker
    spec:
      serviceAccountName: leasehold
      containers:
        - name: worker
          # Your image, with `lease` and the program in it.
          image: registry.example/worker:1
          command: [lease, run, worker, --, /usr/local/bin/worker]
          env:
            # With no namespace in the URL, it is the pod's own.
            - name: LEASE_STORE
              value: kubernetes://?heartbeat-timeout=15s
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
