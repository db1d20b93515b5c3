// Package audit finds an operator's bugs from its sample manifests, with no test written.
//
// [Run] makes cases from the samples and the schemas of their CRDs. It leaves out and
// changes fields, damages children, restarts the operator, deletes the sample, and tries
// the races of package explore. Each case is judged by rules that hold for every operator,
// such as that two routes to one spec end alike. docs/rules.md lists them.
package audit
