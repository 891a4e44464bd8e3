// Package rediserr explains the errors of Redis, and marks those that waiting cannot cure.
// Redis's errors are only text. They are matched here, and callers test for refusal.Err.
package rediserr

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/stores/refusal"
)

// Explain wraps the error of a call on client. It returns nil for nil.
func Explain(client redis.Scripter, err error) error {
	if err == nil {
		return nil
	}
	if advice := wrongServer(client, err); advice != "" {
		err = fmt.Errorf("%s (%w)", advice, err)
	}
	return fmt.Errorf("redis: %w", refusal.Mark(err, IsRefusal(client, err)))
}

// IsRefusal reports whether an error comes of a wrong login, database or kind of server.
func IsRefusal(client redis.Scripter, err error) bool {
	return redis.IsAuthError(err) || redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "AUTH ") ||
		wrongServer(client, err) != ""
}

// wrongServer returns advice if the error shows a server that this client cannot work with.
func wrongServer(client redis.Scripter, err error) string {
	// A cluster's own client passes a redirection on only while slots move.
	_, knowsOneServer := client.(*redis.Client)
	_, moved := redis.IsMovedError(err)
	switch {
	case moved && knowsOneServer, redis.HasErrorPrefix(err, "SELECT is not allowed in cluster mode"):
		return "the server is a node of a Redis Cluster, and this client talks to one server; " +
			"use a Redis that is not clustered, or in Go pass a redis.ClusterClient"
	case redis.HasErrorPrefix(err, "unknown command"):
		return "the server keeps no keys, so it is probably a Sentinel; " +
			"give an address that leads to the primary, or in Go pass the client of redis.NewFailoverClient"
	default:
		return ""
	}
}
