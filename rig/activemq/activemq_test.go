// These tests need a server: rig/with-server activemq -- go test -C rig ./activemq
package activemq_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/internal/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "activemq", "activemq") }

func TestDrill(t *testing.T) { scenario.NativeDrill(t) }

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: scenario.Native.Open, Remove: scenario.Remove, Stated: harness.Stated(t, column(t))})
}

// column names the kind of server.
func column(t *testing.T) string {
	findings, err := scenario.Native.Open(t).(broker.Examiner).Examine(t.Context(), broker.Patient{})
	testkit.Must(t, err)
	if strings.Contains(findings[0].Text, "artemis") {
		return "Artemis"
	}
	return "Classic"
}
