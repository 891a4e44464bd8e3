// These tests need a server: rig/with-server pulsar -- go test -C rig ./pulsar
package pulsar_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/pulsar"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/oncall"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "pulsar", "pulsar") }

func TestDrill(t *testing.T) { scenario.NativeDrill(t) }

func TestCommands(t *testing.T) { oncall.WithAllScenarios(t, scenario.Native) }

func TestParking(t *testing.T) { scenario.Native.Parking(t, 10_000, 10) }

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: scenario.Native.Open, Remove: scenario.Remove, Stated: harness.Stated(t, "Pulsar")})
}

func TestAReplayOutwaitsAReader(t *testing.T) {
	t.Parallel()
	oncall.Open(t, scenario.Native).ReplayBesideAReader()
}

func TestSeekByTime(t *testing.T) {
	t.Parallel()
	scenario.SeekByTime(t)
}

func TestSetupWithOtherNames(t *testing.T) {
	t.Parallel()
	scenario.Native.Renamed(t, "heartbeats", "summaries", "commands", "state", "retry", "parked")
}

func TestLogins(t *testing.T) {
	t.Parallel()
	tls := harness.Own(t, "RIG_TLS")
	ca := "?" + harness.CertParams(t, false)
	token := harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), "token", "member")
	file := filepath.Join(t.TempDir(), "token")
	testkit.Must(t, os.WriteFile(file, []byte(token+"\r\n"), 0o600))
	// The role is no administrator.
	harness.Control(t, "admin", "namespaces/public/default/permissions/member", "--json", `["produce","consume"]`)
	const plain = "pulsar://127.0.0.1:6650"
	scenario.Logins(t, []string{"pulsar+ssl://token:" + token + "@" + tls + ca, plain + "/public/default?tokenfile=" + file}, map[string]string{
		"pulsar+ssl://token:hunter2@" + tls + ca: "check the URL's token",
		plain:                                    "check the URL's token",
		"pulsar+ssl://" + tls:                    "cacertfile",
	})

	b, err := pulsar.Open("pulsar+ssl://"+tls, pulsar.WithTLS(harness.TLS(t)),
		pulsar.WithClientOptions(func(o *client.ClientOptions) { o.Authentication = client.NewAuthenticationToken(token) }))
	testkit.Must(t, err)
	scenario.Carries(t, b)
	for _, port := range []string{"8080", "6651"} {
		_, err := harness.Open(t, "pulsar://127.0.0.1:"+port).(ops.Diagnoser).Diagnose(t.Context(), ops.Target{})
		testkit.Contains(t, fmt.Sprint(err), "no answer in Pulsar's protocol")
	}
	tp := scenario.NewTopic(t, 0).Via(plain + "?tokenfile=" + file)
	tp.Publish(testkit.Event("a", 0))
	tp.FailAndReplay(1)
}
