# Only Kustomize reads this. It is never sent to the cluster.
apiVersion: v1
kind: ConfigMap
metadata: { name: kube-healthz-values }
data:
  volume: kube-healthz
  folder: /kube-healthz
  variable: NODE_OPTIONS
  flag: --require=/kube-healthz/guard.cjs
