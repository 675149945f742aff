# Needs the secret `dreamshield` with the entry `api-key`, and the claim `dreamshield-bundle` holding a bundle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dreamshield
spec:
  selector:
    matchLabels: { app: dreamshield }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: dreamshield }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: shield
          # For CPU nodes: use the CPU image, and drop `--device=cuda` and the GPU below.
          image: dreamshield:cuda
          args: [--api-key-file=/secret/api-key, --device=cuda]
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 4Gi, nvidia.com/gpu: 1 }
            limits: { memory: 4Gi, nvidia.com/gpu: 1 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # /readyz fails for a stuck check, not for a full queue, and only a restart ends a stuck check.
          livenessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Go on answering until the Service has stopped sending requests here.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: bundle, mountPath: /bundle, readOnly: true }
            - { name: secret, mountPath: /secret, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: bundle
          persistentVolumeClaim: { claimName: dreamshield-bundle, readOnly: true }
        - name: secret
          secret: { secretName: dreamshield }
        - name: tmp
          emptyDir: {}
