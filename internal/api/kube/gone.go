package kube

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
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

// AwaitGone watches until the object with that name and UID no longer exists.
// On failure it returns the object as last seen, if it was seen.
func AwaitGone(ctx context.Context, api metadata.ResourceInterface, name string, uid types.UID) (*metav1.PartialObjectMetadata, error) {
	var last *metav1.PartialObjectMetadata
	// The loop only repeats when the watch breaks.
	err := poll.Until(ctx, func(ctx context.Context) error {
		obj, err := api.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && obj.UID != uid {
			return nil
		}
		if err != nil {
			return FinalIfRefused(err)
		}
		last = obj
		w, err := api.Watch(ctx, NamedWatch(name, obj.ResourceVersion))
		if err != nil {
			return FinalIfRefused(err)
		}
		_, err = watchtools.UntilWithoutRetry(ctx, w, func(event watch.Event) (bool, error) {
			if obj, ok := event.Object.(*metav1.PartialObjectMetadata); ok {
				last = obj
			}
			return event.Type == watch.Deleted, nil
		})
		if err != nil {
			return errors.New("it still exists")
		}
		return nil
	})
	return last, err
}

// FinalIfRefused ends a poll when the server refuses the caller.
func FinalIfRefused(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return poll.Final(err)
	}
	return err
}
