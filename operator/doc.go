// Package operator runs the code under test on a cluster, and knows when it is ready and when it has finished.
//
// [Start] runs controller-runtime managers in this process, and [Exec] runs a
// binary. Both return only when the API server reaches every configured webhook.
// Panics, exits and requests that RBAC denies are kept for Err; package
// framework turns them into test failures.
package operator
