// Package await has the waits that suites get wrong, for any REST config.
//
// Each returns when the thing is true for every later request, not when it
// first looks so, and its error says what was still missing.
package await
