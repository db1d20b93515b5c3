package controller

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// show runs a Job that primes the widget, and then a Deployment that shows it.
// It returns the number of ready pods.
func (r painter) show(ctx context.Context, widget *v2.Widget) (ready int32, err error) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, job, func() error {
		if job.UID == "" {
			job.Spec.Template = template("primer", widget, corev1.RestartPolicyNever)
		}
		return ctrl.SetControllerReference(widget, job, r.Scheme())
	})
	if err != nil || job.Status.Succeeded == 0 {
		return 0, err
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, deployment, func() error {
		if spec := &deployment.Spec; deployment.UID == "" {
			spec.Template = template("display", widget, corev1.RestartPolicyAlways)
			spec.Selector = &metav1.LabelSelector{MatchLabels: spec.Template.Labels}
		}
		deployment.Spec.Replicas = ptr.To(widget.Spec.Replicas)
		return ctrl.SetControllerReference(widget, deployment, r.Scheme())
	})
	return deployment.Status.ReadyReplicas, err
}

func template(app string, widget *v2.Widget, policy corev1.RestartPolicy) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app, "widget": widget.Name}},
		Spec:       corev1.PodSpec{RestartPolicy: policy, Containers: []corev1.Container{{Name: app, Image: "example.com/" + app}}},
	}
}
