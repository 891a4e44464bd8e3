// These tests need FastAPI, Express and gunicorn: make test-services
package services_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func TestMain(m *testing.M) {
	server, err := embedded.Start()
	if err == nil {
		err = os.Setenv("WEIR_BROKER", server.URL)
	}
	if err != nil {
		panic(err)
	}
	harness.Main(m, "kafka", "kafka")
}

func start(t *testing.T, ready string, args ...string) string {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = "testdata", append(os.Environ(), "PORT=0", "PYTHONDONTWRITEBYTECODE=1")
	return harness.Start(t, cmd).Await(t, ready)
}

func orders(t *testing.T, url string) string {
	resp, err := http.Get(url)
	testkit.Must(t, err)
	var stored []struct {
		ID    string `json:"order_id"`
		Cents int
		Note  string
	}
	testkit.Must(t, json.NewDecoder(resp.Body).Decode(&stored), resp.Body.Close())
	return fmt.Sprint(stored)
}

func TestOneFileFeedsServicesThatKnowNothingOfWeir(t *testing.T) {
	uvicorn := []string{"python3", "-m", "uvicorn", "main:app"}
	fastapi := start(t, `running on (http://\S+)`, append(uvicorn, "--port", "0")...) + "/orders/"
	express := start(t, `running on (http://\S+)`, "node", "app.js") + "/orders"
	socket := filepath.Join(t.TempDir(), "s")
	start(t, "running on unix socket", append(uvicorn, "--uds", socket)...)

	// A success follows each bad message, since failures in a row could be an outage.
	harness.Publish(t, []string{
		`{"order_id":"A-1","cents":500}`,
		`{"order_id":"A-2","cents":"lots"}`, `{"order_id":"B-1","cents":1}`,
		`{"order_id":`, `{"order_id":"B-2","cents":2}`,
		`{"order_id":"A-1","cents":500}`, `{"order_id":"A-3","cents":7,"note":"größer ✓"}`,
	}, "--topic", "orders", "--create", "--partitions", "1")
	weir := harness.Weir(t, "run", "-c", harness.File(t, `
topic: orders
admin: 127.0.0.1:0
attempts: 2
subscriptions:
  fastapi: {group: fastapi, http: "`+fastapi+`"}
  express: {group: express, http: "`+express+`"}
  socket:
    group: socket
    http: unix:`+socket+`:/orders/
    health: unix:`+socket+`:/orders/
    on-status:
      409: done
`))
	for _, want := range []string{
		`weir_dead_letters_total{group="fastapi",reason="permanent",subscription="fastapi",topic="orders"} 2`,
		`weir_dead_letters_total{group="fastapi",reason="exhausted",subscription="fastapi",topic="orders"} 1`,
		`weir_attempts_total{group="fastapi",outcome="done",subscription="fastapi",topic="orders"} 4`,
		`weir_dead_letters_total{group="express",reason="exhausted",subscription="express",topic="orders"} 3`,
		`weir_attempts_total{group="express",outcome="done",subscription="express",topic="orders"} 4`,
		`weir_attempts_total{group="socket",outcome="done",subscription="socket",topic="orders"} 5`,
	} {
		weir.AwaitAdmin(t, "/metrics", http.StatusOK, want)
	}
	weir.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	for _, url := range []string{fastapi, express} {
		testkit.Equal(t, url, orders(t, url), "[{A-1 500 } {B-1 1 } {B-2 2 } {A-3 7 größer ✓}]")
	}
	weir.Stop(t)
}
