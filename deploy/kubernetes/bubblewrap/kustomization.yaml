# The base, with what bubblewrap needs. Each machine must have deploy/seccomp.json as
# /var/lib/kubelet/seccomp/holdfast.json. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: holdfast
      spec:
        template:
          spec:
            # Kubernetes unmasks /proc only for a pod with a user namespace of its own.
            hostUsers: false
            containers:
              - name: holdfast
                securityContext:
                  procMount: Unmasked
                  seccompProfile: {type: Localhost, localhostProfile: holdfast.json}
                  appArmorProfile: {type: Unconfined}
