apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    spec:
      volumes:
        - { name: kube-healthz, emptyDir: {} }
      initContainers:
        - name: kube-healthz
          image: kube-healthz-fleet
          command: [cp, -R, /package/node_modules, /kube-healthz/]
          volumeMounts:
            - { name: kube-healthz, mountPath: /kube-healthz }
          resources:
            requests: { cpu: 10m, memory: 16Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
