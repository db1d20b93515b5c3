resources:
- ../crd
- ../rbac
- ../webhook
- ../manager
patches:
- target: {kind: MutatingWebhookConfiguration|ValidatingWebhookConfiguration|CustomResourceDefinition}
  patch: |
    kind: any
    metadata:
      name: any
      annotations: {cert-manager.io/inject-ca-from: system/webhook-certs}
