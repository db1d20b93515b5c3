version: "2"

run:
  build-tags: [stress]
  timeout: 15m

linters:
  enable: [depguard, errorlint, misspell, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # envtest's deprecated fields keep their meaning here.
      - path: internal/control/plane/|integration/stock_test.go
        text: SA1019
  settings:
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: error-strings
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]
    depguard:
      # docs/architecture_test.go checks the layers.
      rules:
        never:
          deny:
            - pkg: k8s.io/kubernetes
            - pkg: go.etcd.io/etcd/server
        ginkgo:
          files: ["!$test", "!**/framework/ginkgoenv/*.go"]
          deny:
            - pkg: github.com/onsi/ginkgo
        gomega:
          files: ["!$test", "!**/framework/gomegaenv/*.go"]
          deny: [{pkg: github.com/onsi/gomega}]
        etcd:
          files: ["!**/internal/control/store/*.go"]
          deny: [{pkg: go.etcd.io/etcd}]
        testkit:
          files: ["!$test", "!**/examples/**"]
          deny: [{pkg: github.com/steadyenv/steadyenv/internal/testkit}]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
