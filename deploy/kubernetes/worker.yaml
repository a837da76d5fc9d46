apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec: # KEDA sets the replicas
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 120 # --grace, and time to report
      containers:
        - name: worker
          image: evalfleet
          args: [worker, --concurrency, "100", --grace, "110", --health-port, "8001"]
          envFrom:
            - secretRef: {name: evalfleet-worker}
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: evalfleet-redis, key: password}}
            - name: EVALFLEET_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
          # Commands, since a worker answers only on loopback.
          startupProbe:
            exec: {command: [python, -m, evalfleet_worker.health, "8001"]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: {command: [python, -m, evalfleet_worker.health, "8001"]}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 1Gi}
