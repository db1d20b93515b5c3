package vary

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// The words by which a field's name suggests what it holds. They choose the values to try, and decide no verdict.
const (
	addresses = "url urls uri uris host hosts hostname hostnames endpoint endpoints address addresses addr server servers " +
		"domain domains fqdn ip ips ipv4 ipv6 cidr cidrs proxy registry repo repository broker brokers peer peers dsn email"
	counts  = "replicas replica size count instances nodes members shards workers parallelism completions num number copies partitions"
	volumes = "storage disk volume persistence pvc"
	// choices have a few legal values, which only an enum could tell.
	choices = "type mode policy strategy kind protocol provider scheme method format namespace namespaces version effect operator"
)

// byName has values for strings, by the ending of their name, or by their format.
var byName = []struct {
	words  string
	values []string
}{
	{"pullpolicy", []string{"Always", "Never"}},
	{"image", []string{"example.com/audit:2"}},
	{"memory storage size capacity", []string{"1024Mi"}},
	{"cpu", []string{"1000m"}},
	{"duration timeout interval period ttl retention delay", []string{"90s"}},
	{"schedule cron", []string{"0 3 * * *"}},
	{"timezone", []string{"Etc/UTC"}},
	{"level", []string{"debug", "info"}},
	{"path dir directory", []string{"/audit"}},
	{"date", []string{"2030-01-02T03:04:05Z", "2030-01-02"}},
	{"byte", []string{"YXVkaXQ="}},
}

var word = regexp.MustCompile(`[A-Z]+s\b|[A-Z]?[a-z0-9]+|[A-Z0-9]+`)

// acronym finds where one ends inside a name, as in "TLSHost".
var acronym = regexp.MustCompile(`([A-Z])([A-Z][a-z]{2})`)

func words(name string) []string {
	all := word.FindAllString(acronym.ReplaceAllString(name, "$1 $2"), -1)
	for i := range all {
		all[i] = strings.ToLower(all[i])
	}
	return all
}

func hasWord(name, among string) bool {
	list := strings.Fields(among)
	return slices.ContainsFunc(words(name), func(w string) bool { return slices.Contains(list, w) })
}

var looksLikeAddress = regexp.MustCompile(`://|^(\d+\.){3}\d+|^[\w.-]+:\d+$|^([\w-]+\.)+[a-z]{2,}$`)

// IsAddress reports whether a setting's name or value suggests that the operator might call it.
func IsAddress(name, value string) bool {
	return hasWord(name, addresses) || looksLikeAddress.MatchString(value) && !hasWord(name, "image")
}

// switchesFor returns the switches beside a field that must be set for it to have an
// effect, such as enabled, or enableBackups beside backupTarget.
func switchesFor(field string, object *schema.Structural) map[string]any {
	const stem = 6
	switches := map[string]any{}
	for name, s := range object.Properties {
		if s.Type != "boolean" || name == field {
			continue
		}
		all := words(name)
		subject := slices.DeleteFunc(slices.Clone(all), func(w string) bool { return hasWord(w, "enable enabled use disable disabled") })
		concerned := len(subject) == 0 || slices.ContainsFunc(subject, func(w string) bool {
			return strings.HasPrefix(strings.ToLower(field), w[:min(stem, len(w))]) && len(w) > 2
		})
		if len(subject) < len(all) && concerned {
			switches[name] = !hasWord(name, "disable disabled")
		}
	}
	return switches
}
