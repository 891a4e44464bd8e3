// Package store opens the stores that URLs name, as the weir command does. It links
// every client; a program that needs one store can import only that one's package.
//
// Nothing here connects, and no error repeats a password.
package store

import (
	"errors"
	"io"
	"log/slog"
	"net"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/dedupe/redisdedupe"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/consul"
	"github.com/weir/weir/lease/etcd"
	"github.com/weir/weir/lease/sqllease"
	"github.com/weir/weir/lease/zookeeper"
	"github.com/weir/weir/sqldb"
)

// dedupeConnections keeps many members within a database's limit on connections.
const dedupeConnections = 8

// An Option changes how a store is opened.
type Option func(*options)

type options struct{ dial broker.Dialer }

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(o *options) { o.dial = dial } }

func resolve(opts []Option) options {
	o := options{dial: (&net.Dialer{Timeout: brokerurl.DialTimeout}).DialContext}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// OpenLease returns the lease store at a URL: etcd://, zk://, consul://, or one of OpenSQL's.
func OpenLease(url string, opts ...Option) (lease.Store, error) {
	dial := resolve(opts).dial
	switch scheme := brokerurl.Scheme(url); {
	case scheme == "etcd":
		return etcd.Open(url, etcd.WithDialer(dial))
	case scheme == "zk":
		return zookeeper.Open(url, zookeeper.WithDialer(dial))
	case scheme == "consul":
		return consul.Open(url, consul.WithDialer(dial))
	case sqlOpeners[scheme] == nil:
		return nil, errors.New("the URL must start with etcd://, zk://, consul://, postgres://, mysql:// or sqlite:///")
	}
	db, err := OpenSQL(url, opts...)
	if err != nil {
		return nil, err
	}
	return sqlLease{sqllease.New(db), db}, nil
}

// A sqlLease is a lease store that owns its pool.
type sqlLease struct {
	*sqllease.Store
	db *SQL
}

func (s sqlLease) Close() error { return s.db.Pool.Close() }

// OpenDedupe returns the dedupe store at a URL of OpenRedis or OpenSQL, and what closes its connections.
func OpenDedupe(url string, log *slog.Logger, opts ...Option) (dedupe.Store, io.Closer, error) {
	switch scheme := brokerurl.Scheme(url); {
	case redisPorts[scheme] != 0:
		client, err := OpenRedis(url, opts...)
		if err != nil {
			return nil, nil, err
		}
		return redisdedupe.New(client), client, nil
	case sqlOpeners[scheme] == nil:
		return nil, nil, errors.New("the URL must start with redis://, rediss://, postgres://, mysql:// or sqlite:///")
	}
	db, err := OpenSQL(url, opts...)
	if err != nil {
		return nil, nil, err
	}
	db.Pool.SetMaxOpenConns(dedupeConnections)
	if db.Dialect() == sqldb.DialectSQLite {
		db.Pool.SetMaxOpenConns(1) // its writers would only poll for the one lock
	}
	return dedupe.NewSQL(db, log), db.Pool, nil
}
