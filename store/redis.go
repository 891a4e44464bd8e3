package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/base/brokerurl"
)

var redisPorts = map[string]int{"redis": 6379, "rediss": 6379}

// OpenRedis returns a client of one server. For a Redis Cluster or a Sentinel, make go-redis's own client.
//
//	redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE][?PARAMS]
//
// The parameters are cacertfile, certfile, keyfile and server_name_indication.
func OpenRedis(url string, opts ...Option) (*redis.Client, error) {
	u, err := parseOneHost(url, redisPorts, brokerurl.TLSParams)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	database, err := strconv.ParseUint(cmp.Or(u.Path, "0"), 10, 16)
	if err != nil {
		return nil, errors.New("redis: the URL's path must be the number of a database, such as /0")
	}
	var secure brokerurl.TLS
	if u.Scheme == "rediss" || u.HasTLSParams() {
		if secure, err = u.TLS(); err != nil {
			return nil, fmt.Errorf("redis: %w", err)
		}
	}
	password, hasPassword := u.User.Password()
	if u.User != nil && !hasPassword {
		return nil, errors.New("redis: the URL has a user and no password; a password alone goes after a colon")
	}
	dial := resolve(opts).dial
	return redis.NewClient(&redis.Options{
		Addr: u.Hosts[0], Username: u.User.Username(), Password: password, DB: int(database),
		// A script whose reply was lost may have run, so the client must not send it again.
		ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1,
		Dialer: func(ctx context.Context, _, address string) (net.Conn, error) {
			return brokerurl.Dial(ctx, dial, address, secure)
		},
	}), nil
}

func parseOneHost(url string, ports map[string]int, params []string) (*brokerurl.URL, error) {
	u, err := brokerurl.Parse(url, ports, params)
	if err == nil && len(u.Hosts) > 1 {
		return nil, errors.New("the URL takes one host")
	}
	return u, err
}
