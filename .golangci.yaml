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
      - path: internal/plane/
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
      # Imports point down the layers of docs/architecture.md only.
      rules:
        never:
          deny:
            - pkg: k8s.io/kubernetes
            - pkg: go.etcd.io/etcd/server
        ginkgo:
          files: ["!$test", "!**/framework/ginkgoenv/*.go"]
          deny:
            - pkg: github.com/onsi/ginkgo
        examples:
          files: ["**/examples/**/*.go", "**/examples/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
        cmd:
          files: ["**/cmd/**/*.go", "**/cmd/*.go", "!$test", "!**/examples/**"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
        ginkgoenv:
          files: ["**/framework/ginkgoenv/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
        framework:
          files: ["**/framework/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework/ginkgoenv
        operator:
          files: ["**/operator/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
        cluster:
          files: ["**/cluster/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/operator
        fault:
          files: ["**/fault/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
        await:
          files: ["**/await/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/fault
        crdinstall:
          files: ["**/crdinstall/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
        internal:
          files: ["**/internal/**/*.go", "!**/examples/**", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
