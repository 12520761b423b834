apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: holdfast}
  template:
    metadata:
      labels: {app.kubernetes.io/name: holdfast}
    spec:
      # The preStop wait, the drain, and 10 seconds for the last answers and spans.
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      # They would add variables that begin with HOLDFAST_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: holdfast}
      containers:
        - name: holdfast
          image: holdfast
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            # The model's key, and any other setting.
            - secretRef: {name: holdfast}
          env:
            # Named, so that a pod without it does not start, and keep its threads in a SQLite file that dies with it.
            - name: HOLDFAST_DATABASE
              valueFrom:
                secretKeyRef: {name: holdfast, key: HOLDFAST_DATABASE}
            - {name: HOLDFAST_DRAIN_SECONDS, value: "60"}
            - {name: HOLDFAST_MAX_RUNNING, value: "32"}
            - {name: HOLDFAST_LOG_FORMAT, value: json}
          # It listens once the database is migrated.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart would not bring the database back, and would lose the results that wait for it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Lets proxies learn that the pod is going before it begins to drain.
            preStop:
              sleep: {seconds: 5}
          resources:
            # Commands count too, and each may take sandbox.memory_mb.
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 10Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # With `subPath`, an agent.yaml is all that this covers of the image's /etc/holdfast.
            - {name: agent, mountPath: /etc/holdfast/agent.yaml, subPath: agent.yaml, readOnly: true}
            - {name: cache, mountPath: /var/lib/holdfast}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: agent, configMap: {name: holdfast-agent}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: holdfast
spec:
  selector: {app.kubernetes.io/name: holdfast}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdfast
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, which must not block the draining of a machine.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: holdfast}
