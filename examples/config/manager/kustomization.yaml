resources:
- manager.yaml
- certificate.yaml
