// Package cluster starts, resets and stops Kubernetes control planes for tests.
//
// [Start] runs a real etcd and kube-apiserver as an [envtest.Environment]
// describes them, with its CRDs and webhooks, and optionally with real
// controllers. Starts are bounded across all of the user's processes, and begin
// from a snapshot when the configuration has been seen before. No server
// outlives the process, unless STEADYENV_KEEP asks for that. [Attach] gives the
// same interface to a cluster that someone else runs.
//
// Nothing here fails a test; package framework does that. Progress and
// warnings go to the logr logger in the context.
package cluster
