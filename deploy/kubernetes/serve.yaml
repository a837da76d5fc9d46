apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 2
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      terminationGracePeriodSeconds: 45 # it hands its experiments back within 40
      containers:
        - name: serve
          image: evalfleet
          args: [serve, nightly.yaml, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: evalfleet-serve}
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: evalfleet-redis, key: password}}
            - name: EVALFLEET_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 10}
          # Unlike /healthz, this passes while the store is away, which a restart would not mend.
          livenessProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 30, timeoutSeconds: 10}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  selector: {app: serve}
  ports: [{name: http, port: 8000, targetPort: http}]
