# Adds the flag to the first container of each Deployment, with no change to its image. docs/fleet.md has the steps.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - values.yaml

patches:
  - target: { kind: Deployment }
    path: copy-package.yaml

# A patch would have to know the container's name, and would overwrite a NODE_OPTIONS that is there.
replacements:
  - source: { kind: ConfigMap, name: kube-healthz-values, fieldPath: data.folder }
    targets:
      - select: { kind: Deployment }
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=kube-healthz].mountPath"]
        options: { create: true }
  - source: { kind: ConfigMap, name: kube-healthz-values, fieldPath: data.flag }
    targets:
      - select: { kind: Deployment }
        fieldPaths: ["spec.template.spec.containers.0.env.[name=NODE_OPTIONS].value"]
        # An index past the end appends.
        options: { create: true, delimiter: " ", index: 1000 }
