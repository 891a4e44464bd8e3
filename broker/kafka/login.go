package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weir/weir/internal/base/brokerurl"
)

// mechanismName returns the URL's sasl. It takes Kafka's own spelling too, such as AWS_MSK_IAM.
func mechanismName(u *brokerurl.URL) string {
	return strings.ToLower(strings.ReplaceAll(u.Params.Get("sasl"), "_", "-"))
}

// mechanismsOf returns the SASL mechanism that a URL asks for, or none if it has no login. A mechanism reads
// its secret again for each connection.
func (b *Broker) mechanismsOf(u *brokerurl.URL) ([]sasl.Mechanism, error) {
	const choices = "use sasl=plain, sasl=scram-sha-256, sasl=scram-sha-512, sasl=oauthbearer or sasl=aws-msk-iam"
	name := mechanismName(u)
	user := u.User.Username()
	password, err := u.Password()
	scramAuth := func(context.Context) (scram.Auth, error) {
		pass, err := password()
		return scram.Auth{User: user, Pass: pass}, err
	}
	var mechanism sasl.Mechanism
	switch i := slices.IndexFunc(oauthParams, u.Params.Has); {
	case err != nil:
	case name == "oauthbearer":
		mechanism, err = b.oauthOf(u, password)
	case i >= 0:
		err = fmt.Errorf("the URL's %s needs sasl=oauthbearer", oauthParams[i])
	case name == iamMechanism:
		mechanism, err = b.iamOf(u)
	case name == "" && u.User == nil:
		return nil, nil
	case name == "":
		err = errors.New("the URL has a user but no mechanism; " + choices)
	case user == "":
		err = errors.New("the URL has sasl but no user; put USER:PASSWORD@ before the host")
	case name == "plain":
		mechanism = plain.Plain(func(context.Context) (plain.Auth, error) {
			pass, err := password()
			return plain.Auth{User: user, Pass: pass}, err
		})
	case name == "scram-sha-256":
		mechanism = scram.Sha256(scramAuth)
	case name == "scram-sha-512":
		mechanism = scram.Sha512(scramAuth)
	default:
		err = fmt.Errorf("the URL's sasl is %q; %s", name, choices)
	}
	return []sasl.Mechanism{mechanism}, err
}
