# Build deploy/Dockerfile, push it, and put its name in `image`. Then: kubectl apply -f daemonset.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: clrscope
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: clrscope-agent
  namespace: clrscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: clrscope-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clrscope-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: clrscope:0.1.0
          args:
            - agent
            - --host-name=$(NODE_NAME)
            # The kubelet and Prometheus come from outside the pod. The metrics hold only counts.
            - --listen=0.0.0.0:7464
            # - --pyroscope=http://pyroscope.observability:4040
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 7464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
          resources:
            requests:
              cpu: 10m
              memory: 100Mi
            limits:
              memory: 1Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The default profiles forbid bpf and perf_event_open, and reading processes outside the container.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, DAC_OVERRIDE]
          volumeMounts:
            - name: snapshots
              mountPath: /var/lib/clrscope
      volumes:
        - name: snapshots
          hostPath:
            path: /var/lib/clrscope
            type: DirectoryOrCreate
