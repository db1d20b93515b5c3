# A webhook of an integration that the suite does not run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gadgets
webhooks:
- name: vgadget.steadyenv.io
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {namespace: system, name: webhook-service, path: /validate-gadget}
  rules:
  - apiGroups: [examples.steadyenv.io]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [gadgets]
