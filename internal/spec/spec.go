// Package spec is how package ginkgoenv tells package framework about Ginkgo,
// which framework must not import.
package spec

import "sync/atomic"

// Identify returns a key that is equal for the nodes whose cleanups run
// together. It is nil unless ginkgoenv is linked in.
var Identify func() string

// Diagnose is set while a guarded spec runs, and attaches diagnostics to it once.
var Diagnose atomic.Pointer[func()]
