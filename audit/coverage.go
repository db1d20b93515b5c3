package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search"
)

// coverage collects what the audit has not shown. It is safe for concurrent use.
type coverage struct {
	mu      sync.Mutex
	said    []string
	untried []string
	// These have fields after their kind, like "Kiosk spec.size".
	fields, reached, effective sets.Set[string]
	used                       sets.Set[permission]
}

type permission struct{ resource, verb string }

func newCoverage() *coverage {
	return &coverage{fields: sets.New[string](), reached: sets.New[string](), effective: sets.New[string](), used: sets.New[permission]()}
}

// say adds a sentence, once.
func (c *coverage) say(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.said, text) {
		c.said = append(c.said, text)
	}
}

func (c *coverage) addFields(kind string, fields []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, field := range fields {
		c.fields.Insert(kind + " " + field)
	}
}

// leaveOut counts a case that MaxPerCheck has cut off.
func (c *coverage) leaveOut(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.untried = append(c.untried, name)
}

func (c *coverage) reach(kind, field string, hasEffect bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reached.Insert(kind + " " + field)
	if hasEffect {
		c.effective.Insert(kind + " " + field)
	}
}

func (c *coverage) noteRequests(r *search.Recording) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range r.Records {
		request := record.Request
		if request == nil || !r.ByOperator(record) {
			continue
		}
		c.used.Insert(permission{request.Spelled(), request.Verb})
		switch {
		case request.Verb == "watch": // an informer lists where the server cannot stream the first state
			c.used.Insert(permission{request.Spelled(), "list"})
		case request.Code == http.StatusCreated: // as an apply may
			c.used.Insert(permission{request.Spelled(), "create"})
		}
	}
}

// lines ends the report.
func (c *coverage) lines(untried []string, granted sets.Set[permission]) []string {
	lines := slices.Clone(c.said)
	list := func(heading string, items []string) {
		const most = 12
		if more := len(items) - most; more > 0 {
			items = append(items[:most:most], fmt.Sprintf("and %d more", more))
		}
		if len(items) > 0 {
			lines = append(lines, heading+": "+strings.Join(items, "; "))
		}
	}
	var unreached, inert []string
	for _, field := range sets.List(c.fields) {
		touches := func(changed string) bool { return objdiff.Within(changed, field) }
		if !slices.ContainsFunc(c.reached.UnsortedList(), touches) {
			unreached = append(unreached, field)
		} else if !slices.ContainsFunc(c.effective.UnsortedList(), touches) {
			inert = append(inert, field)
		}
	}
	if len(c.fields) > 0 {
		lines = append(lines, fmt.Sprintf("The cases have reached %d of %d fields.", len(c.fields)-len(unreached), len(c.fields)))
	}
	list("Fields that no valid case has reached", unreached)
	list("Fields that changed nothing", inert)
	list("Cases not tried", untried)
	verbs := map[string][]string{}
	for p := range granted.Difference(c.used) {
		verbs[p.resource] = append(verbs[p.resource], p.verb)
	}
	var unused []string
	for _, resource := range slices.Sorted(maps.Keys(verbs)) {
		unused = append(unused, strings.Join(slices.Sorted(slices.Values(verbs[resource])), ", ")+" "+resource)
	}
	list("Permissions never used", unused)
	return lines
}

// permissionsOf asks the server what the operator's role grants. An admin's wildcards are not listed.
func permissionsOf(ctx context.Context, c *cluster.Cluster, cfg *Config) (granted sets.Set[permission], err error) {
	config := cmp.Or(cfg.Operator.RESTConfig, cfg.Command.RESTConfig)
	if cfg.RESTConfigFor != nil {
		if config, err = cfg.RESTConfigFor(ctx, c); err != nil {
			return nil, fmt.Errorf("RESTConfigFor: %w", err)
		}
	}
	if config == nil {
		return nil, nil
	}
	clients, err := kube.NewClients(config)
	if err != nil {
		return nil, err
	}
	defer clients.Close()
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault}}
	if review, err = clients.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("asking for the operator's permissions: %w", err)
	}
	granted = sets.New[permission]()
	for _, rule := range review.Status.ResourceRules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				name, sub, _ := strings.Cut(resource, "/")
				spelled := strings.TrimSuffix(strings.TrimSuffix(name+"."+group, ".")+"/"+sub, "/")
				for _, verb := range rule.Verbs {
					// Everybody may review themselves, and admission asks for the finalizers without a request.
					if !strings.Contains(spelled+verb, "*") && !strings.HasPrefix(name, "selfsubject") && sub != "finalizers" {
						granted.Insert(permission{spelled, verb})
					}
				}
			}
		}
	}
	return granted, nil
}
