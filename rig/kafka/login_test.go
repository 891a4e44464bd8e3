package kafka_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

const tokenLife = 8 * time.Second

// sign makes a token that the server's OAUTH listener can check.
func sign(t *testing.T, audience string, expiry time.Time) string {
	text, err := os.ReadFile(filepath.Join(harness.Own(t, "RIG_CERTS"), "issuer.key"))
	testkit.Must(t, err)
	block, _ := pem.Decode(text)
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	testkit.Must(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	token := encode([]byte(`{"alg":"RS256","kid":"rig"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":"rig","sub":"billing","aud":%q,"iat":%d,"exp":%d}`, audience, expiry.Add(-tokenLife).Unix(), expiry.Unix()))
	sum := sha256.Sum256([]byte(token))
	signature, err := rsa.SignPKCS1v15(rand.Reader, key.(*rsa.PrivateKey), crypto.SHA256, sum[:])
	testkit.Must(t, err)
	return token + "." + encode(signature)
}

// An issuer is a token endpoint for the client "billing".
type issuer struct {
	url    string // of the broker, without the login
	issued atomic.Int32

	mu     sync.Mutex
	secret string
	expiry time.Time // of the newest token
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{secret: "first"}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if id, secret, _ := r.BasicAuth(); id != "billing" || secret != i.secret || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "read write" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":"not %s%s"}`, secret, r.FormValue("client_secret"))
			return
		}
		i.issued.Add(1)
		i.expiry = time.Now().Add(tokenLife).Truncate(time.Second).Add(time.Second)
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%v}`, sign(t, r.FormValue("audience"), i.expiry), tokenLife.Seconds())
	}))
	t.Cleanup(server.Close)
	ca := harness.File(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	i.url = oauthListener(t) + "&token_url=" + server.URL + "/token&scope=read,write&extensions=logicalCluster=one&token_cacertfile=" + ca
	return i
}

func oauthListener(t *testing.T) string {
	return harness.Own(t, "RIG_OAUTH") + "?sasl=oauthbearer&" + harness.CertParams(t, false)
}

func TestOAuthOutlivesItsTokens(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	i := newIssuer(t)
	secret := harness.File(t, "first\n")
	cfg := tp.config(testkit.Succeed)
	cfg.Broker = openURL(t, "kafka://billing@"+i.url+"&audience=kafka&passwordfile="+secret)
	cfg.SessionTimeout = 30 * time.Second
	m := testkit.Start(t, cfg)
	sent := 0
	flowUntil := func(end time.Time) {
		for done := false; !done; {
			done = time.Now().After(end)
			testkit.Must(t, cfg.Broker.Publish(t.Context(), tp.name, []broker.Message{testkit.Event("a", sent)}))
			sent++
			tp.awaitCommit(0, int64(sent))
		}
	}
	flowUntil(time.Now())
	for _, next := range []string{"first", "second"} {
		i.mu.Lock()
		i.secret = next
		testkit.Must(t, os.WriteFile(secret+".new", []byte(next), 0o600), os.Rename(secret+".new", secret))
		expiry := i.expiry
		i.mu.Unlock()
		flowUntil(expiry.Add(time.Second))
	}
	testkit.Equal(t, "handled", m.Count(weir.OutcomeDone), sent)
	testkit.Equal(t, "rebalances", m.Stats().Rebalances, 1)
	testkit.Equal(t, "it has had three tokens, or more", i.issued.Load() >= 3, true)
	t.Logf("%d messages under %d tokens", sent, i.issued.Load())
}

func TestOAuthRefusalsNameTheirFix(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	file := func(expiry time.Duration) string {
		return "kafka://" + oauthListener(t) + "&tokenfile=" + harness.File(t, sign(t, "kafka", time.Now().Add(expiry)))
	}
	scenario.Logins(t, []string{file(time.Hour)}, map[string]string{
		file(-time.Minute): "refuses the token",
		"kafka://billing:first@" + i.url + "&audience=other":                                           "audience",
		"kafka://billing:hunter2@" + i.url:                                                             "HTTP 401 invalid_client; check the client id",
		"kafka://billing:hunter2@" + i.url[:strings.LastIndex(i.url, "&token_cacertfile=")] + "&tls=1": "token_cacertfile",
	})
}

func setPassword(t *testing.T, user, password string) {
	results, err := kadm.NewClient(newClient(t)).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	testkit.Must(t, err, results.Error())
	// The client's own options, and a tls.Config, make this login.
	b := openURL(t, "kafka://"+harness.Own(t, "RIG_SASL"), kafka.WithTLS(harness.TLS(t)), kafka.WithClientOptions(kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())))
	testkit.Wait(t, "the password", func() bool {
		_, err := b.(ops.Diagnoser).Diagnose(t.Context(), ops.Target{})
		return err == nil
	})
}

func scramURL(t *testing.T, login string) string {
	return "kafka://" + login + "@" + harness.Own(t, "RIG_SASL") + "?sasl=scram-sha-256&" + harness.CertParams(t, false)
}

func TestPasswordFileIsReadAgain(t *testing.T) {
	t.Parallel()
	user := testkit.Name()
	target.Rotation(t, scramURL(t, user)+"&", func(password string) { setPassword(t, user, password) })
}
