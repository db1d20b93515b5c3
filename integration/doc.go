// Package integration has black-box scenarios through the public API, against
// real servers. Its subdirectories have the benchmarks and the stress run.
package integration
