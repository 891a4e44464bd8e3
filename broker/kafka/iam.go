package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/weir/weir/internal/base/brokerurl"
)

// iamMechanism is the URL's sasl for Amazon MSK's IAM access control.
const iamMechanism = "aws-msk-iam"

// AWSCredentials sign a login with sasl=aws-msk-iam.
type AWSCredentials struct {
	AccessKeyID, SecretAccessKey string
	SessionToken                 string // empty unless they are temporary
}

// WithAWSCredentials is the Option that gives sasl=aws-msk-iam its credentials. get is called for each
// login, so it should cache them. Package drivers passes the AWS SDK's, which this package does not link.
func WithAWSCredentials(get func(context.Context) (AWSCredentials, error)) Option {
	return func(b *Broker) { b.awsCredentials = get }
}

// UsesIAM reports whether a URL is Kafka's, and has sasl=aws-msk-iam. It reads none of the files that the URL names.
func UsesIAM(url string) bool {
	u, err := parseURL(url)
	return err == nil && asksForIAM(u)
}

func asksForIAM(u *brokerurl.URL) bool { return mechanismName(u) == iamMechanism }

// iamOf returns the AWS_MSK_IAM mechanism.
func (b *Broker) iamOf(u *brokerurl.URL) (sasl.Mechanism, error) {
	if u.User != nil {
		return nil, errors.New("sasl=aws-msk-iam takes no user or password; it uses the AWS credentials of the process")
	}
	return signer{aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
		ctx, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
		defer cancel()
		c, err := b.awsCredentials(ctx)
		if err != nil {
			return aws.Auth{}, &issuerError{errors.New("no AWS credentials for sasl=aws-msk-iam: " + err.Error())}
		}
		return aws.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken, UserAgent: clientID}, nil
	})}, nil
}

var errNoRegion = errors.New("set AWS_REGION to the cluster's region")

// A signer gives a type to the failure to sign. With credentials at hand, that can only be for lack of a region.
type signer struct{ sasl.Mechanism }

func (m signer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := m.Mechanism.Authenticate(ctx, host)
	if _, ofCredentials := errors.AsType[*issuerError](err); err != nil && !ofCredentials {
		err = fmt.Errorf("%w; %w", err, errNoRegion)
	}
	return session, first, err
}

// isLoginThrottled reports whether MSK has refused a login only because too many came at once. Its code for that
// is the one for wrong credentials.
func isLoginThrottled(err error) bool {
	return errors.Is(err, kerr.SaslAuthenticationFailed) && strings.Contains(err.Error(), "Too many connects")
}
