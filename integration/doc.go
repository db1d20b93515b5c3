// Package integration has scenarios against real servers, most of them through
// the public API alone. Its subdirectories have the benchmarks and the stress run.
package integration
