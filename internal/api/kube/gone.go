package kube

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// NamedWatch returns the options of a watch on one object, from a version on.
func NamedWatch(name, resourceVersion string) metav1.ListOptions {
	return metav1.ListOptions{
		Watch:           true,
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", name).String(),
		ResourceVersion: resourceVersion,
	}
}

// AwaitGone watches until no object with the name and UID of obj exists.
func AwaitGone(ctx context.Context, api metadata.ResourceInterface, obj metav1.Object) error {
	// The check is repeated only when the watch breaks.
	return poll.Until(ctx, func(ctx context.Context) error {
		now, err := api.Get(ctx, obj.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && now.UID != obj.GetUID() {
			return nil
		}
		if err != nil {
			return FinalIfRefused(err)
		}
		w, err := api.Watch(ctx, NamedWatch(now.Name, now.ResourceVersion))
		if err != nil {
			return FinalIfRefused(err)
		}
		isDeletion := func(event watch.Event) (bool, error) { return event.Type == watch.Deleted, nil }
		if _, err := watchtools.UntilWithoutRetry(ctx, w, isDeletion); err != nil {
			return errors.New("it still exists")
		}
		return nil
	})
}

// FinalIfRefused ends a poll when the server refuses the caller.
func FinalIfRefused(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return poll.Final(err)
	}
	return err
}

// UntilNoConflict repeats write for as long as it meets a conflict, or until ctx ends.
func UntilNoConflict(ctx context.Context, write func() error) error {
	return poll.While(ctx, apierrors.IsConflict, func(context.Context) error { return write() })
}
