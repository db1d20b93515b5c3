package integration

import (
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// The cache has the schemas of large files packed, and a start from a kept cluster decodes them only for an install or for the Env.
func TestKeptClusterFollowsTheSchemaInALargeFile(t *testing.T) {
	g, ctx, _ := keeping(t)
	large, dir := testkit.CRD(group, "Large"), t.TempDir()
	schema := large.Spec.Versions[0].Schema.OpenAPIV3Schema
	for range 1000 {
		schema.Description += "A long text. "
	}
	schema.Description += "The end."
	g.Expect(testkit.WriteCRDs(dir, large)).To(Succeed())
	withoutEnv := cluster.Config{CRDs: []crdinstall.Source{crdinstall.Paths(dir)}}
	create := func(c *cluster.Cluster) error { return c.Client().Create(ctx, testkit.Object(large, "default", "a")) }
	var installed string
	identity := visit(ctx, withoutEnv, func(c *cluster.Cluster) { installed = must(storedCRD(c, large.Name)).GetResourceVersion() })

	// The same CRD as a Go object is no conflict, and changes nothing.
	env := &envtest.Environment{CRDDirectoryPaths: []string{dir}, CRDs: []*crd{large}}
	g.Expect(visit(ctx, cluster.Config{Env: env}, func(c *cluster.Cluster) {
		g.Expect(create(c)).To(Succeed())
		g.Expect(must(storedCRD(c, large.Name)).GetResourceVersion()).To(Equal(installed))
	})).To(Equal(identity))
	g.Expect(env.CRDs).To(Equal([]*crd{large}))

	schema.Properties["spec"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	g.Expect(testkit.WriteCRDs(dir, large)).To(Succeed())
	g.Expect(visit(ctx, withoutEnv, func(c *cluster.Cluster) {
		g.Expect(create(c)).To(failWith("must be of type string"))
	})).To(Equal(identity))
}
