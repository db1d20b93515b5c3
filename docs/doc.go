// Package docs has the manual, and the tests that keep it true.
package docs
