// Package bare points the brokers' own Go clients at one of weir's URLs.
package bare

import (
	"errors"
	"net/url"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Pulsar returns a client.
func Pulsar(raw string) (pulsar.Client, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return nil, err
	}
	opts := pulsar.ClientOptions{URL: u.Scheme + "://" + u.Host, Logger: log.DefaultNopLogger()}
	if token, has := u.User.Password(); has {
		opts.Authentication = pulsar.NewAuthenticationToken(token)
	}
	return pulsar.NewClient(opts)
}

func init() { rlog.SetLogLevel("fatal") }

// RocketMQ returns what each of its clients must be given. Without a name server, one would ask a host on the internet.
func RocketMQ(raw string) (primitive.NamesrvAddr, primitive.Credentials, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return nil, primitive.Credentials{}, errors.New("the URL names no name server")
	}
	secret, _ := u.User.Password()
	return primitive.NamesrvAddr{u.Host}, primitive.Credentials{AccessKey: u.User.Username(), SecretKey: secret}, nil
}
