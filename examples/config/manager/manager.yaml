apiVersion: v1
kind: Namespace
metadata:
  name: system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: widget-operator
  namespace: system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-operator}
subjects:
- {kind: ServiceAccount, name: widget-operator, namespace: system}
---
apiVersion: v1
kind: Service
metadata:
  name: webhook-service
  namespace: system
spec:
  selector: {app: widget-operator}
  ports:
  - {port: 443, targetPort: webhooks}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: widget-operator
  namespace: system
spec:
  selector:
    matchLabels: {app: widget-operator}
  template:
    metadata:
      labels: {app: widget-operator}
    spec:
      serviceAccountName: widget-operator
      containers:
      - name: manager
        image: ko://github.com/steadyenv/steadyenv/examples/cmd
        args: [--webhook-cert-path=/etc/webhook-certs]
        ports:
        - {name: webhooks, containerPort: 9443}
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
        volumeMounts:
        - {name: webhook-certs, mountPath: /etc/webhook-certs, readOnly: true}
      volumes:
      - name: webhook-certs
        secret: {secretName: webhook-certs}
