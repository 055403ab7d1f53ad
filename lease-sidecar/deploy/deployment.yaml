# Three replicas of an application, each with its sidecar. PostgreSQL keeps both leases and state.
# First create the secret:
#   kubectl create secret generic shop --from-literal=database=postgres://USER:PASSWORD@HOST/DATABASE \
#     --from-literal=cluster-secret="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: app
          # Your image. It listens on port 3000, and finds its sidecar on the SDKs' default ports.
          image: registry.example/shop:1
          lifecycle:
            # It must outlive the handover. Keep this above its drainOngoingCallTimeout, if it has
            # calls that take so long.
            preStop:
              sleep:
                seconds: 15
        - name: sidecar
          image: registry.example/lease-sidecar:1
          args:
            - --app-id=shop
            - --app-port=3000
            - --cluster-listen=0.0.0.0:50002
            - --cluster-advertise=$(POD_IP)
            - --metrics-listen-address=0.0.0.0
            - --metrics-port=9090
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: LEASE_STORE
              valueFrom:
                secretKeyRef: { name: shop, key: database }
            - name: ACTOR_STATE
              valueFrom:
                secretKeyRef: { name: shop, key: database }
            - name: CLUSTER_SECRET
              valueFrom:
                secretKeyRef: { name: shop, key: cluster-secret }
          ports:
            - { name: cluster, containerPort: 50002 }
            - { name: metrics, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /v1.0/healthz, port: metrics }
          livenessProbe:
            httpGet: { path: /v1.0/healthz/outbound, port: metrics }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            # It outlasts the container, so that a sidecar knows when its predecessor has crashed.
            - { name: sidecar-tmp, mountPath: /tmp }
      volumes:
        - name: sidecar-tmp
          emptyDir: {}
