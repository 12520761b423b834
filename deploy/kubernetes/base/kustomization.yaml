# Two nodes, whose commands are confined by Landlock. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [holdfast.yaml]
configMapGenerator:
  - {name: holdfast-agent, files: [agent.yaml]}
images:
  # Your build of the Dockerfile.
  - {name: holdfast, newName: registry.example/holdfast, newTag: "0.1.0"}
