# Jobs use the name `sumcast`, which stands for every server that is ready. They look it up again
# while they run, so a pod that is replaced or added joins them.
apiVersion: v1
kind: Service
metadata:
  name: sumcast
  labels:
    app.kubernetes.io/name: reduce-server
spec:
  # Each rank must reach each server, and so nothing may balance between them.
  clusterIP: None
  selector:
    app.kubernetes.io/name: reduce-server
  ports:
    - name: reduce
      port: 8918
      targetPort: reduce
    - name: metrics
      port: 9918
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reduce-server
  labels:
    app.kubernetes.io/name: reduce-server
spec:
  # `reduce-server plan` says how many are worth having.
  replicas: 4
  strategy:
    rollingUpdate:
      # A further pod might find no node of its own.
      maxSurge: 0
      maxUnavailable: 1
  # Time for jobs to take a new server in, before the next one goes.
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: reduce-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reduce-server
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9918"
    spec:
      # A server is worth its link, and two on one node would share one.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: reduce-server
      # SIGTERM drains the server, for up to 60 s.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      # The service would add variables that start with SUMCAST_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 8918
        runAsGroup: 8918
        fsGroup: 8918
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: sumcast-server
          args:
            - serve
            - --listen=0.0.0.0:8918
            - --metrics=0.0.0.0:9918
            - --token-file=/etc/sumcast/token
            # Set this to the node's link, which a pod cannot see.
            - --link-rate=25G
          ports:
            - name: reduce
              containerPort: 8918
            - name: metrics
              containerPort: 9918
          # /healthz fails during a drain, which must not get the server killed.
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          # About a core for each 20 Gbit/s. It takes its threads and buffers from the limits.
          resources:
            limits:
              cpu: "4"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: token
              mountPath: /etc/sumcast
              readOnly: true
      volumes:
        - name: token
          secret:
            secretName: sumcast-token
            defaultMode: 0440
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reduce-server
spec:
  # Jobs survive the loss of any number, but each one slows them.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: reduce-server
