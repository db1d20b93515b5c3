apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
  namespace: system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook-certs
  namespace: system
spec:
  secretName: webhook-certs
  dnsNames: [webhook-service.system.svc]
  issuerRef: {name: self-signed}
