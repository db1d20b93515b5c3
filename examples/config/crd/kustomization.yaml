resources:
- bases/examples.steadyenv.io_widgets.yaml
patches:
- path: patches/webhook_in_widgets.yaml
