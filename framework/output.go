package framework

import (
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/locked"
)

// testMessage matches what one call of Errorf or Logf has written. The operators' lines begin with no file's name.
var testMessage = regexp.MustCompile(`(?m)^    \S+\.go:\d+: .*(\n        .*)*`)

// lastMessage returns the test's last message, which is most likely its failed assertion, or "".
func (s *scope) lastMessage() string {
	messages := testMessage.FindAllString(withheldOutput(s.t)+strings.Join(s.printed.message.All(), ""), -1)
	return strings.TrimSpace(strings.Join(messages[max(0, len(messages)-1):], ""))
}

// withheldOutput returns what a test has logged, and go test will not print before the test ends.
func withheldOutput(t TB) string {
	mu, output := upstream.TestLock.Of(t), upstream.TestOutput.Of(t)
	if mu == nil || output == nil {
		return ""
	}
	mu.RLock()
	defer mu.RUnlock()
	return string(*output)
}

// These are the fields of the printer through which go test -v streams a test's output. Without them, its messages are not known.
const (
	testPrinter   upstream.AnyField         = "chatty"
	printerWriter upstream.Field[io.Writer] = "w"
	printerTest   upstream.Field[string]    = "lastName"
	printerJSON   upstream.Field[bool]      = "json"
)

// printer has the methods of that printer. Each takes the name of the test that a text belongs to.
type printer interface {
	Printf(test, format string, args ...any)
	Updatef(test, format string, args ...any)
}

// relay passes all that a test prints under go test -v on to the real printer, and keeps the test's last message.
type relay struct {
	real printer
	test string
	// printing names the test whose text is being written, which can be a subtest.
	printing *string
	// message has the lines of the last message.
	message locked.List[string]
}

// attach gives t a printer of its own that writes to the relay, until detach is called. It does nothing without -v.
func (r *relay) attach(t TB) (detach func()) {
	mu, field := upstream.TestLock.Of(t), testPrinter.Of(t)
	if _, plain := t.(*testing.T); !plain || mu == nil || field.Kind() != reflect.Pointer || field.IsNil() {
		return func() {}
	}
	real, own := field.Interface(), reflect.New(field.Type().Elem()).Interface()
	r.real, _ = real.(printer)
	r.test, r.printing = t.Name(), printerTest.Of(own)
	if r.real == nil || r.printing == nil || printerWriter.Of(own) == nil || printerJSON.Of(own) == nil {
		return func() {}
	}
	*printerWriter.Of(own), *printerJSON.Of(own) = r, *printerJSON.Of(real)
	install := func(p any) {
		mu.Lock()
		defer mu.Unlock()
		field.Set(reflect.ValueOf(p))
	}
	install(own)
	return func() { install(real) }
}

// Write takes a line of output, which is indented, or else a line about a test's state.
func (r *relay) Write(p []byte) (int, error) {
	const jsonMarker = "\x16" // the real printer adds it again
	text := strings.TrimPrefix(string(p), jsonMarker)
	switch name, switches := strings.CutPrefix(text, "=== NAME  "); {
	case strings.HasPrefix(text, " "):
		r.real.Printf(*r.printing, "%s", text)
		r.keep(text)
	case switches && name != *r.printing+"\n": // the real printer knows better whose output came before
	default:
		r.real.Updatef(*r.printing, "%s", text)
	}
	return len(p), nil
}

func (r *relay) keep(line string) {
	switch {
	case *r.printing != r.test:
	case testMessage.MatchString(line):
		r.message.Cut(0)
		r.message.Add(line)
	case strings.HasPrefix(line, "        "):
		r.message.Add(line)
	}
}
