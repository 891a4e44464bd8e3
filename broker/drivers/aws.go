package drivers

import (
	"context"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/weir/weir/broker/kafka"
)

// awsRenewalMargin is how long before their end temporary credentials are renewed, so that none expires during a login.
const awsRenewalMargin = time.Minute

// defaultAWSCredentials gives sasl=aws-msk-iam the credentials that the AWS SDK finds by itself.
type defaultAWSCredentials struct {
	mu       sync.Mutex
	provider aws.CredentialsProvider // nil until a login has needed it
}

// get is for kafka.WithAWSCredentials. The SDK caches the credentials.
func (d *defaultAWSCredentials) get(ctx context.Context) (kafka.AWSCredentials, error) {
	provider, err := d.load(ctx)
	if err != nil {
		return kafka.AWSCredentials{}, err
	}
	c, err := provider.Retrieve(ctx)
	return kafka.AWSCredentials{AccessKeyID: c.AccessKeyID, SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken}, err
}

// load reads the SDK's settings. After a failure it reads them again, since a sidecar may write a profile late.
func (d *defaultAWSCredentials) load(ctx context.Context) (aws.CredentialsProvider, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.provider != nil {
		return d.provider, nil
	}
	renewEarly := func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = max(o.ExpiryWindow, awsRenewalMargin) }
	cfg, err := config.LoadDefaultConfig(ctx, config.WithCredentialsCacheOptions(renewEarly))
	d.provider = cfg.Credentials
	return d.provider, err
}
