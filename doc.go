// Package steadyenv tests Kubernetes controllers against a real kube-apiserver and
// etcd. This package has no code; it points the way to those that do.
//
// A test begins with [github.com/steadyenv/steadyenv/framework], which starts a cluster and an
// operator, waits until the operator has finished, and ends both with the test.
// Its calls take their options from these packages:
//
//   - [github.com/steadyenv/steadyenv/cluster] describes a cluster, and resets it.
//   - [github.com/steadyenv/steadyenv/operator] runs the code under test, in this process or as a binary.
//   - [github.com/steadyenv/steadyenv/audit] finds an operator's bugs from its samples, with no test written.
//   - [github.com/steadyenv/steadyenv/explore] finds its races, from a scenario.
//   - [github.com/steadyenv/steadyenv/fault] makes the API server misbehave on request.
//   - [github.com/steadyenv/steadyenv/kubelet] controls simulated nodes and their pods.
//   - [github.com/steadyenv/steadyenv/crdinstall] loads and installs CRDs.
//   - [github.com/steadyenv/steadyenv/await] has the waits that suites get wrong.
//
// [github.com/steadyenv/steadyenv/testhook] is the one package that an operator's production code may import.
//
// Suites in other languages use the command [github.com/steadyenv/steadyenv/cmd/steadyenv].
// The manual is in the directory docs, and begins with first-test.md.
package steadyenv
