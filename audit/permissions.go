package audit

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// permissionsOf asks the server what the operator's role grants. An admin's wildcards are not listed.
func permissionsOf(ctx context.Context, c *cluster.Cluster, cfg *Config) (granted sets.Set[plan.Permission], err error) {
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
	granted = sets.New[plan.Permission]()
	for _, rule := range review.Status.ResourceRules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				name, sub, _ := strings.Cut(resource, "/")
				spelled := strings.TrimSuffix(strings.TrimSuffix(name+"."+group, ".")+"/"+sub, "/")
				for _, verb := range rule.Verbs {
					// Everybody may review themselves, and admission asks for the finalizers without a request.
					if !strings.Contains(spelled+verb, "*") && !strings.HasPrefix(name, "selfsubject") && sub != "finalizers" {
						granted.Insert(plan.Permission{Resource: spelled, Verb: verb})
					}
				}
			}
		}
	}
	return granted, nil
}
