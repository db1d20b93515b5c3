// Package explore finds an operator's races without being told where to look.
//
// A [Scenario] says what a user of the operator does. [Run] plays it undisturbed
// to learn the operator's writes, and then once for each thing that could go
// wrong in a real cluster: a crash after a write, a lost reply, a refused write,
// a cache that lags, or a state that the operator never sees. A run that ends
// differently is a [Finding], whose Plan replays it.
//
// Nothing here fails a test; framework.Explore does that.
package explore
