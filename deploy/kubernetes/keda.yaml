apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  cooldownPeriod: 120
  triggers:
    - type: redis
      metadata:
        address: redis.evalfleet.svc.cluster.local:6379 # in full: KEDA runs in another namespace
        # One entry for each item that running experiments could have in flight, given their work left and
        # their quotas. Celery's queue would not do: it is kept nearly empty.
        listName: evalfleet:unfinished
        listLength: "100" # the workers' --concurrency
      authenticationRef: {name: redis}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef:
    - {parameter: password, name: evalfleet-redis, key: password}
