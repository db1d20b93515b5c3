// Package store is the one package that talks to etcd, and knows how the API
// server lays out its keys there.
package store

import (
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Record is a stored object.
type Record struct {
	Key      Key
	Value    []byte
	Revision history.Revision // of the last write
}

// Store is a connection to one cluster's etcd.
type Store struct {
	conn   *grpc.ClientConn
	client *clientv3.Client
	prefix string
}

// Open connects to etcd. The prefix is the API server's --etcd-prefix.
//
// It makes the connection itself. etcd's client begins to dial, drops that attempt and dials
// again, and gRPC then prints a warning in any program that imports k8s.io/apiserver.
func Open(endpoint, prefix string) (*Store, error) {
	conn, err := grpc.NewClient(strings.Replace(endpoint, "http://", "passthrough:///", 1),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	client := clientv3.NewCtxClient(context.Background())
	client.KV = clientv3.NewKVFromKVClient(etcdserverpb.NewKVClient(conn), client)
	client.Watcher = clientv3.NewWatchFromWatchClient(etcdserverpb.NewWatchClient(conn), client)
	return &Store{conn: conn, client: client, prefix: path.Join("/", prefix) + "/"}, nil
}

// Close ends the connection.
func (s *Store) Close() { _, _ = s.client.Close(), s.conn.Close() } // their errors say only that they are closed

// Identify returns the names of etcd's members, and its version.
func (s *Store) Identify(ctx context.Context) (members []string, version string, err error) {
	list, err := etcdserverpb.NewClusterClient(s.conn).MemberList(ctx, &etcdserverpb.MemberListRequest{Linearizable: true})
	if err != nil {
		return nil, "", err
	}
	for _, member := range list.Members {
		members = append(members, member.Name)
	}
	status, err := etcdserverpb.NewMaintenanceClient(s.conn).Status(ctx, &etcdserverpb.StatusRequest{})
	return members, status.GetVersion(), err
}

func (s *Store) record(kv *mvccpb.KeyValue) Record {
	return Record{Key(strings.TrimPrefix(string(kv.Key), s.prefix)), kv.Value, history.Revision(kv.ModRevision)}
}

func (s *Store) read(ctx context.Context, key Key, opts ...clientv3.OpOption) (records []Record, err error) {
	got, err := s.client.Get(ctx, s.prefix+string(key), opts...)
	if err != nil {
		return nil, err
	}
	for _, kv := range got.Kvs {
		records = append(records, s.record(kv))
	}
	return records, nil
}

// Keys returns every record without its value.
func (s *Store) Keys(ctx context.Context) ([]Record, error) {
	return s.read(ctx, "", clientv3.WithPrefix(), clientv3.WithKeysOnly())
}

// Get returns a record, or nil if there is none.
func (s *Store) Get(ctx context.Context, key Key) (*Record, error) {
	records, err := s.read(ctx, key)
	if len(records) == 0 {
		return nil, err
	}
	return &records[0], nil
}

// GetMany returns the records of those keys that exist.
func (s *Store) GetMany(ctx context.Context, keys []Key) (records []Record, err error) {
	for batch := range slices.Chunk(keys, batchKeys) {
		var gets []clientv3.Op
		for _, key := range batch {
			gets = append(gets, clientv3.OpGet(s.prefix+string(key)))
		}
		done, err := s.client.Txn(ctx).Then(gets...).Commit()
		if err != nil {
			return nil, err
		}
		for _, response := range done.Responses {
			for _, kv := range response.GetResponseRange().Kvs {
				records = append(records, s.record(kv))
			}
		}
	}
	return records, nil
}

// Head returns the revision of the last write.
func (s *Store) Head(ctx context.Context) (history.Revision, error) {
	got, err := s.client.Get(ctx, compactionKey, clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return history.Revision(got.Header.Revision), nil
}

// Put writes one key, in a revision of its own.
func (s *Store) Put(ctx context.Context, key Key, value []byte) (history.Revision, error) {
	done, err := s.client.Put(ctx, s.prefix+string(key), string(value))
	if err != nil {
		return 0, err
	}
	return history.Revision(done.Header.Revision), nil
}

// batchKeys is below etcd's limit for one transaction.
const batchKeys = 100

// Fill writes many keys in few revisions. A watch that is cut within a revision
// loses the rest of it, so this is for an etcd that no API server uses yet.
func (s *Store) Fill(ctx context.Context, records []Record) error {
	for batch := range slices.Chunk(records, batchKeys) {
		var puts []clientv3.Op
		for _, r := range batch {
			puts = append(puts, clientv3.OpPut(s.prefix+string(r.Key), string(r.Value)))
		}
		if _, err := s.client.Txn(ctx).Then(puts...).Commit(); err != nil {
			return err
		}
	}
	return nil
}

// Replace writes a record's value, unless the key has been written since the record's revision.
func (s *Store) Replace(ctx context.Context, r Record) (replaced bool, err error) {
	key := s.prefix + string(r.Key)
	done, err := s.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", int64(r.Revision))).
		Then(clientv3.OpPut(key, string(r.Value))).Commit()
	return err == nil && done.Succeeded, err
}

// Touch gives an object a new version and changes nothing else. It does nothing if the object is gone.
func (s *Store) Touch(ctx context.Context, o history.Object) error {
	stored, err := s.Get(ctx, KeyOf(schema.ParseGroupResource(o.Resource), o.Namespace, o.Name))
	if stored != nil {
		_, err = s.Replace(ctx, *stored) // if it has been written meanwhile, it has a new version too
	}
	return err
}

// Delete removes a key, and returns its last value with the revision of the
// deletion, or nil if there was no such key.
func (s *Store) Delete(ctx context.Context, key Key) (*Record, error) {
	done, err := s.client.Delete(ctx, s.prefix+string(key), clientv3.WithPrevKV())
	if err != nil || len(done.PrevKvs) == 0 {
		return nil, err
	}
	return &Record{Key: key, Value: done.PrevKvs[0].Value, Revision: history.Revision(done.Header.Revision)}, nil
}

// compactionKey is where API servers learn how far etcd has been compacted.
// Their watch caches then drop the states that they keep for older lists.
const compactionKey = "compact_rev_key"

// Compact drops the history before a revision, which etcd would keep for five minutes.
func (s *Store) Compact(ctx context.Context, revision history.Revision) error {
	_, err := s.client.Compact(ctx, int64(revision))
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil // the API server has compacted further
	}
	if err == nil {
		_, err = s.client.Put(ctx, compactionKey, revision.String())
	}
	return err
}

// State returns every record as it was at one revision, and that revision.
func (s *Store) State(ctx context.Context) ([]Record, history.Revision, error) {
	head, err := s.Head(ctx)
	if err != nil {
		return nil, 0, err
	}
	records, err := s.read(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(int64(head)))
	return records, head, err
}
