package integration

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
)

func TestConversionThatNobodyServesIsRefused(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	widgets := must(crdinstall.Load(ctx, crdinstall.Paths("../examples/config/crd")))[0].Object
	// With v1 stored, the controllers prefer the version that cannot be used.
	widgets.Spec.Versions[0].Storage, widgets.Spec.Versions[1].Storage = true, false
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(widgets))).To(Succeed())
	widget := func(version, name string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": widgets.Spec.Group + "/" + version, "kind": "Widget", "metadata": map[string]any{"namespace": "default", "name": name},
		}}
	}
	owner := widget("v1", "owner")
	dependent := ownedBy(g, c, owner, configMap("dependent"))
	refused := failWith("conversion-is-off", "use-the-storage-version", "add-all-versions-to-the-scheme")
	g.Expect(c.Client().Create(ctx, widget("v2", "other"))).To(refused)
	g.Expect(get(c.Client(), widget("v2", "owner"))()).To(refused)

	expectQuotaWorks(t, c, "secrets", aSecret)
	framework.Checkpoint(t, c)
	for range 2 {
		g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), dependent)()).To(beNotFound())
		g.Expect(c.Reset(ctx)).To(Succeed())
	}
}

// The API server gives each of these a finalizer by itself.
func TestWhatTheCommonControllersDeleteGoes(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	size := corev1.ResourceList{"storage": resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	owner := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "owner"}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}}
	g.Expect(c.Client().Create(ctx, owner)).To(Succeed())
	objects := []client.Object{owner}
	for _, child := range []client.Object{
		&corev1.PersistentVolumeClaim{ObjectMeta: named("default", "data"), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
		}},
		&storagev1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, DriverName: "disk", Parameters: map[string]string{"iops": "1"}},
	} {
		g.Expect(controllerutil.SetControllerReference(owner, child, c.Scheme())).To(Succeed())
		if err := c.Client().Create(ctx, child); !meta.IsNoMatchError(err) { // classes are served from Kubernetes 1.34 on
			g.Expect(err).NotTo(HaveOccurred())
			objects = append(objects, child)
		}
	}
	g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
	framework.Settle(t, c)
	for _, object := range objects {
		g.Expect(get(c.Client(), object)()).To(beNotFound(), object.GetName())
	}
}
