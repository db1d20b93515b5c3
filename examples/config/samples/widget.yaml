apiVersion: examples.steadyenv.io/v2
kind: Widget
metadata:
  name: door
spec:
  color: red
  replicas: 2
