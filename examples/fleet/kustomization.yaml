# Gives the drain to the first container of each workload with the label `kube-healthz: drain`. docs/fleet.md has the steps.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [values.yaml]

patches:
  - target: { group: apps, kind: Deployment|StatefulSet|DaemonSet, labelSelector: kube-healthz=drain }
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: any }
      spec:
        template:
          spec:
            volumes:
              - { name: kube-healthz, configMap: { name: kube-healthz } }

# A patch would have to know the container's name, and would overwrite a NODE_OPTIONS that is there.
#
# In a path, [name=...] is a pattern, so it needs ^ and $ to miss a variable such as MY_NODE_OPTIONS, and \W for the
# quotes that the name may have in the file. An entry that Kustomize creates gets the pattern itself for its name,
# and Kustomize never ends unless that name matches. So each pattern also matches its own "@", and a second
# replacement then gives the entry its real name.
replacements:
  - source: { name: kube-healthz-values, fieldPath: data.folder }
    targets:
      - select: &workloads { group: apps, labelSelector: kube-healthz=drain }
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=^kube-healthz$|@].mountPath"]
        options: { create: true }
  - source: { name: kube-healthz-values, fieldPath: data.volume }
    targets:
      - select: *workloads
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=^kube-healthz$|@].name"]
  - source: { name: kube-healthz-values, fieldPath: data.flag }
    targets:
      - select: *workloads
        fieldPaths: ['spec.template.spec.containers.0.env.[name=^\W?NODE_OPTIONS\W?$|@].value']
        # An index below 0 puts it first.
        options: { create: true, delimiter: " ", index: -1 }
  - source: { name: kube-healthz-values, fieldPath: data.variable }
    targets:
      - select: *workloads
        fieldPaths: ['spec.template.spec.containers.0.env.[name=^\W?NODE_OPTIONS\W?$|@].name']

# This runs last. Left in, the values would clash with those of another service in the same build.
transformers:
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: { name: drop-values }
    patch: '{ apiVersion: v1, kind: ConfigMap, metadata: { name: kube-healthz-values }, $patch: delete }'
