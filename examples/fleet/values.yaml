# Only Kustomize reads this. It is never sent to the cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-healthz-values
  annotations: { config.kubernetes.io/local-config: "true" }
data:
  folder: /kube-healthz
  # Kubernetes fills in $(NODE_OPTIONS) from envFrom. If that has none, the text stays, and Node ignores it.
  flag: --require /kube-healthz/node_modules/kube-healthz/dist/cjs/register.js $(NODE_OPTIONS)
