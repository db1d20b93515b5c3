// Package examples is a small operator, laid out as kubebuilder does it, and
// the ways to test it:
//
//	internal/controller   a Ginkgo BeforeSuite
//	internal/webhook      a SynchronizedBeforeSuite that shares one cluster
//	test/multicluster     three clusters, and a partition
//	test/plain            go test with a cluster for each test: nodes, Explore, and the operator as a binary
//	test/testmain         go test with TestMain, and a pool
//	test/planted          a small operator with a bug, which Explore finds
//	test/tutorial         the manual's first test
package examples

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.20.1 object crd webhook rbac:roleName=widget-operator paths=./... output:crd:artifacts:config=config/crd/bases
