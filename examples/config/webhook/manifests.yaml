---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /mutate-examples-steadyenv-io-v2-widget
  failurePolicy: Fail
  name: mwidget.steadyenv.io
  rules:
  - apiGroups:
    - examples.steadyenv.io
    apiVersions:
    - v2
    operations:
    - CREATE
    - UPDATE
    resources:
    - widgets
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-examples-steadyenv-io-v2-widget
  failurePolicy: Fail
  name: vwidget.steadyenv.io
  rules:
  - apiGroups:
    - examples.steadyenv.io
    apiVersions:
    - v2
    operations:
    - CREATE
    - UPDATE
    resources:
    - widgets
  sideEffects: None
