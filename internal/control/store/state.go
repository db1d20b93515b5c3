package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// State returns every record as it was at one revision, and that revision.
func (s *Store) State(ctx context.Context) ([]Record, history.Revision, error) {
	head, err := s.Head(ctx)
	if err != nil {
		return nil, 0, err
	}
	records, err := s.read(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(int64(head)))
	return records, head, err
}
