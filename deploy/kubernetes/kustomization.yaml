# Needs KEDA, a PostgreSQL database and three secrets: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: evalfleet # also in the address in keda.yaml
resources:
  - redis.yaml
  - serve.yaml
  - worker.yaml
  - keda.yaml
images:
  # Your image, built from deploy/project/Dockerfile.
  - {name: evalfleet, newName: registry.example.com/evals, newTag: "1"}
patches:
  - path: hardening.yaml
    target: {kind: Deployment}
