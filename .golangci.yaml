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
        gomega:
          files: ["!$test", "!**/framework/gomegaenv/*.go"]
          deny: [{pkg: github.com/onsi/gomega}]
        etcd:
          files: ["!**/internal/control/store/*.go"]
          deny: [{pkg: go.etcd.io/etcd}]
        testkit:
          files: ["!$test", "!**/examples/**"]
          deny: [{pkg: github.com/steadyenv/steadyenv/internal/testkit}]
        examples:
          files: ["**/examples/**/*.go", "**/examples/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
        cmd:
          files: ["**/cmd/**/*.go", "!**/examples/**", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
        ginkgoenv:
          files: ["**/framework/ginkgoenv/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
        gomegaenv:
          files: ["**/framework/gomegaenv/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework/ginkgoenv
        framework:
          files: ["**/framework/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework/ginkgoenv
            - pkg: github.com/steadyenv/steadyenv/framework/gomegaenv
        explore:
          files: ["**/explore/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
        operator:
          files: ["**/operator/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
        cluster:
          files: ["**/cluster/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
        kubelet:
          files: ["**/kubelet/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
        fault:
          files: ["**/fault/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
        await:
          files: ["**/await/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
        crdinstall:
          files: ["**/crdinstall/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
        report:
          files: ["**/internal/report/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
        run:
          files: ["**/internal/run/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
            - pkg: github.com/steadyenv/steadyenv/internal/report
        control:
          files: ["**/internal/control/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
            - pkg: github.com/steadyenv/steadyenv/internal/report
            - pkg: github.com/steadyenv/steadyenv/internal/run
        api:
          files: ["**/internal/api/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
            - pkg: github.com/steadyenv/steadyenv/internal/report
            - pkg: github.com/steadyenv/steadyenv/internal/run
            - pkg: github.com/steadyenv/steadyenv/internal/control
        host:
          files: ["**/internal/host/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
            - pkg: github.com/steadyenv/steadyenv/internal/report
            - pkg: github.com/steadyenv/steadyenv/internal/run
            - pkg: github.com/steadyenv/steadyenv/internal/control
            - pkg: github.com/steadyenv/steadyenv/internal/api
        base:
          files: ["**/internal/base/**/*.go", "!$test"]
          deny:
            - pkg: github.com/steadyenv/steadyenv/integration
            - pkg: github.com/steadyenv/steadyenv/examples
            - pkg: github.com/steadyenv/steadyenv/cmd
            - pkg: github.com/steadyenv/steadyenv/framework
            - pkg: github.com/steadyenv/steadyenv/explore
            - pkg: github.com/steadyenv/steadyenv/operator
            - pkg: github.com/steadyenv/steadyenv/cluster
            - pkg: github.com/steadyenv/steadyenv/kubelet
            - pkg: github.com/steadyenv/steadyenv/fault
            - pkg: github.com/steadyenv/steadyenv/await
            - pkg: github.com/steadyenv/steadyenv/crdinstall
            - pkg: github.com/steadyenv/steadyenv/internal/report
            - pkg: github.com/steadyenv/steadyenv/internal/run
            - pkg: github.com/steadyenv/steadyenv/internal/control
            - pkg: github.com/steadyenv/steadyenv/internal/api
            - pkg: github.com/steadyenv/steadyenv/internal/host

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
