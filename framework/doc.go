// Package framework ties clusters, operators, fixtures and faults to a test.
//
// Whatever a call starts ends with the t that it was given: a test, a
// benchmark, or through GinkgoT() a suite, an ordered container or a spec. A
// call that fails ends the test. Failures in the background, such as a panic or
// a dead server, are reported once. A failed test's output tells what followed
// its last action and why nothing more happens, and names a timeline. Ginkgo
// suites should also call ginkgoenv.Guard.
package framework
