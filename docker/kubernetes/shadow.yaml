# Made from docker/helm/rackwise by `make manifests`. docs/install.md has the steps.
# The bridge in shadow mode. It can list and watch, and nothing else. Needs rackwise.yaml.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rackwise-shadow
  namespace: "rackwise"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rackwise-shadow-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackwise-read}
subjects:
  - {kind: ServiceAccount, name: rackwise-shadow, namespace: "rackwise"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rackwise-bridge
  namespace: "rackwise"
spec:
  replicas: 1
  # Bridges that share no Lease fence each other, so the old ones go before the new ones come.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: rackwise-bridge
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rackwise-bridge
    spec:
      serviceAccountName: rackwise-shadow
      # Service links are RACKWISE_ variables, which would be read as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      priorityClassName: rackwise
      containers:
        - name: bridge
          image: "rackwise:latest"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [rackwise, bridge]
          args:
            - --in-cluster
            - --server=rackwise:7070
            - --token-file=/secrets/token
            - --file=/files
            - --health=0.0.0.0:7090
          ports:
            - {name: health, containerPort: 7090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: files, mountPath: /files, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: rackwise
            items: [{key: token, path: token}]
        - name: files
          configMap: {name: rackwise-files}
