package drivers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

const region = "eu-west-1"

var valid = aws.Credentials{AccessKeyID: "AKIDEXAMPLE", SecretAccessKey: "hunter2", SessionToken: "a token/with+signs="}

// isolateAWS leaves the SDK with only these variables, and with no file or service to ask.
func isolateAWS(t *testing.T, variables map[string]string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_REGION", region)
	for name, value := range variables {
		t.Setenv(name, value)
	}
}

func staticCredentials(secret string) map[string]string {
	return map[string]string{"AWS_ACCESS_KEY_ID": valid.AccessKeyID, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": valid.SessionToken}
}

// isSigned reports whether a login has the signature that the SDK's own signer gives it.
func isSigned(login []byte) bool {
	var fields map[string]string
	if json.Unmarshal(login, &fields) != nil {
		return false
	}
	at, err := time.Parse("20060102T150405Z", fields["x-amz-date"])
	if err != nil {
		return false
	}
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {fields["x-amz-expires"]}}
	request := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "kafka", Host: "127.0.0.1", Path: "/", RawQuery: query.Encode()}}
	const emptyBodyHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	signed, _, err := v4.NewSigner().PresignHTTP(context.Background(), valid, request, emptyBodyHash, "kafka-cluster", region, at)
	return err == nil && len(fields["x-amz-signature"]) == 64 && strings.Contains(signed, "X-Amz-Signature="+fields["x-amz-signature"])
}

// A fakeMSK is the embedded broker, with a check of each IAM login.
type fakeMSK struct {
	*embedded.Kafka
	accepted atomic.Int64
	throttle atomic.Int64 // how many more logins it refuses as too many
}

func startMSK(t *testing.T) *fakeMSK {
	server, err := embedded.Start(kfake.SeedTopics(1, "orders"))
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	msk := &fakeMSK{Kafka: server}
	server.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if req.(*kmsg.SASLHandshakeRequest).Mechanism != "AWS_MSK_IAM" {
			resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return resp, nil, true
	})
	server.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		switch {
		case msk.throttle.Add(-1) >= 0:
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
			resp.ErrorMessage = new("[1]: Too many connects")
		case !isSigned(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes):
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
			resp.ErrorMessage = new("[1]: Access denied")
		default:
			msk.accepted.Add(1)
			resp.SASLAuthBytes = []byte(`{"version":"2020_10_22","request-id":"1"}`)
		}
		return resp, nil, true
	})
	return msk
}

func (m *fakeMSK) config(t *testing.T, params string, handler weir.Handler) weir.Config {
	b, err := drivers.Open(m.URL + params)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return weir.Config{Broker: b, Topics: []string{"orders"}, Group: "billing", Handler: handler}
}

const withIAM = "?sasl=aws-msk-iam&tls=false"

func TestIAMLoginsAreSigned(t *testing.T) {
	for name, c := range map[string]struct {
		variables map[string]string
		throttled int64
	}{
		"variables":         {staticCredentials(valid.SecretAccessKey), 0},
		"too many connects": {staticCredentials(valid.SecretAccessKey), 4},
	} {
		t.Run(name, func(t *testing.T) {
			isolateAWS(t, c.variables)
			msk := startMSK(t)
			testkit.Must(t, msk.config(t, "", nil).Broker.Publish(t.Context(), "orders", []broker.Message{testkit.Event("a", 0)}))
			msk.throttle.Store(c.throttled)
			var inbox testkit.Inbox
			testkit.Start(t, msk.config(t, withIAM, inbox.Handle))
			testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
			testkit.Equal(t, "logins were checked", msk.accepted.Load() > 0, true)
		})
	}
}

func TestAnIAMLoginThatCannotWorkEndsTheRun(t *testing.T) {
	noRegion := staticCredentials(valid.SecretAccessKey)
	noRegion["AWS_REGION"] = ""
	for want, variables := range map[string]map[string]string{
		"the AWS credentials and their policy": staticCredentials("hunter3"),
		"set AWS_REGION":                       noRegion,
	} {
		isolateAWS(t, variables)
		text := testkit.RunError(t, startMSK(t).config(t, withIAM, testkit.Succeed)).Error()
		testkit.Contains(t, text, want)
		testkit.Equal(t, "the error has the secret", strings.Contains(text, "hunter"), false)
	}
}

func TestMissingAWSCredentialsAreWaitedFor(t *testing.T) {
	isolateAWS(t, nil)
	m := testkit.Start(t, startMSK(t).config(t, withIAM, testkit.Succeed))
	testkit.Wait(t, "the cause in the log", func() bool { return m.Log.Has("no AWS credentials for sasl=aws-msk-iam") })
}

func TestAProfileThatIsWrittenLateIsUsed(t *testing.T) {
	profiles := filepath.Join(t.TempDir(), "credentials")
	isolateAWS(t, map[string]string{"AWS_SHARED_CREDENTIALS_FILE": profiles, "AWS_PROFILE": "billing"})
	msk := startMSK(t)
	testkit.Must(t, msk.config(t, "", nil).Broker.Publish(t.Context(), "orders", []broker.Message{testkit.Event("a", 0)}))
	var inbox testkit.Inbox
	m := testkit.Start(t, msk.config(t, withIAM, inbox.Handle))
	testkit.Wait(t, "the profile's name in the log", func() bool { return m.Log.Has("profile, billing") })

	text := fmt.Appendf(nil, "[billing]\naws_access_key_id = %s\naws_secret_access_key = %s\naws_session_token = %s\n", valid.AccessKeyID, valid.SecretAccessKey, valid.SessionToken)
	testkit.Must(t, os.WriteFile(profiles+".new", text, 0o600), os.Rename(profiles+".new", profiles))
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
}

func TestIAMSendsNoLoginWithoutTLSUnlessAsked(t *testing.T) {
	isolateAWS(t, staticCredentials(valid.SecretAccessKey))
	msk := startMSK(t)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	err := msk.config(t, "?sasl=AWS_MSK_IAM", nil).Broker.Publish(ctx, "orders", []broker.Message{testkit.Event("a", 0)})
	testkit.Equal(t, "the publish failed", err != nil, true)
	testkit.Equal(t, "logins", msk.accepted.Load(), 0)
}

func TestWrongIAMSettingsAreRefused(t *testing.T) {
	_, err := drivers.Open("kafka://me:secret@127.0.0.1:1?sasl=aws-msk-iam")
	testkit.Contains(t, fmt.Sprint(err), "takes no user or password")
	_, err = kafka.Open("kafka://127.0.0.1:1?sasl=aws-msk-iam")
	testkit.Contains(t, fmt.Sprint(err), "WithAWSCredentials")
}
