// These tests need a server: rig/with-server rocketmq -- go test -C rig ./rocketmq, and likewise rocketmq-4.9.
package rocketmq_test

import (
	"testing"

	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/oncall"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "rocketmq", "rocketmq") }

func TestDrill(t *testing.T) { scenario.NativeDrill(t) }

func TestCommands(t *testing.T) { oncall.WithAllScenarios(t, scenario.Native) }

func TestParking(t *testing.T) { scenario.Native.Parking(t, 10_000, 10) }

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: scenario.Native.Open, Remove: scenario.Remove, Stated: harness.Stated(t, "RocketMQ")})
}

func TestSeekByTime(t *testing.T) {
	t.Parallel()
	scenario.SeekByTime(t)
}

func TestSetupWithOtherNames(t *testing.T) {
	t.Parallel()
	scenario.Native.Renamed(t, "heartbeats", "commands", "state", "retry", "parked", "marks")
}

func TestLogins(t *testing.T) {
	t.Parallel()
	const host = "127.0.0.1:9876"
	scenario.Logins(t, []string{harness.URL() + "?" + harness.CertParams(t, false), "rocketmq://weir-rig@" + host + "?passwordfile=" + harness.File(t, "rig-secret\n")}, map[string]string{
		"rocketmq://weir-rig:hunter2@" + host: "check the access key and secret",
		"rocketmq://nobody:hunter2@" + host:   "check the access key and secret",
		"rocketmq://" + host:                  "check the access key and secret",
		harness.URL() + "?tls=true":           "cacertfile",
	})
	scenario.Carries(t, harness.OpenWith(t, harness.URL(), drivers.Options{TLS: harness.TLS(t)}))
}
