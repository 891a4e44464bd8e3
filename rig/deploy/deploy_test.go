// These tests check the files in deploy/. They need no broker: make test-deploy
package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(harness.Root(path...))
	testkit.Must(t, err)
	return string(text)
}

func find(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestEachAlertIsTestedAndHasARunbookEntry(t *testing.T) {
	harness.Run(t, "", "promtool", "test", "rules", harness.Root("deploy", "alerts_test.yml"))
	for _, alert := range find(`alert: (\w+)`, read(t, "deploy", "alerts.yml")) {
		testkit.Contains(t, read(t, "deploy", "alerts_test.yml"), "alertname: "+alert+"\n", "runbook.md#"+strings.ToLower(alert))
		testkit.Contains(t, read(t, "docs", "guides", "runbook.md"), "\n## "+alert+"\n")
	}
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Args      []string
	Env       []struct{ Name, Value string }
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

// startMember runs the manifest's container as a process, with a lease and a relay, on free ports.
func startMember(t *testing.T, weir string) *harness.Process {
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	testkit.Must(t, yaml.Unmarshal([]byte(read(t, "deploy", "kubernetes.yaml")), &deployment))
	c := deployment.Spec.Template.Spec.Containers[0]
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(service.Close)
	harness.Run(t, "{}", weir, "publish", "--broker", server.URL, "--topic", "orders", "--create")

	cmd := exec.Command(weir, append(c.Args, "--broker", server.URL, "--http", service.URL, "--admin", "127.0.0.1:0", "--log-format", "text",
		"--lease", "sqlite://"+filepath.Join(t.TempDir(), "lease.db"), "--outbox", "sqlite://"+filepath.Join(t.TempDir(), "shop.db"))...)
	for _, v := range c.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	p := harness.Start(t, cmd)
	p.AwaitAdmin(t, c.Liveness.HTTPGet.Path, http.StatusOK, "ok")
	p.AwaitAdmin(t, c.Readiness.HTTPGet.Path, http.StatusOK, "ok")
	testkit.Equal(t, "a variable is ignored", p.Log.Has("ignoring"), false)
	return p
}

// startOthers returns the addresses of what has metrics that the manifest's member lacks: a member with workers and batches, and weir lead.
func startOthers(t *testing.T, weir string) []string {
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	harness.Run(t, "{}", weir, "publish", "--broker", server.URL, "--topic", "jobs", "--create")
	const worker = `while read -r line; do seq=${line#*'"weirseq":'}; echo "{\"seq\":${seq%%,*},\"outcome\":\"done\"}" >&3; done`
	workers := harness.Start(t, exec.Command(weir, "run", "--broker", server.URL, "--topic", "jobs", "--group", "jobs", "--admin", "127.0.0.1:0",
		"--batch", "10", "--workers", "1", "--", "sh", "-c", worker))
	lead := harness.Start(t, exec.Command(weir, "lead", "--lease", "sqlite://"+filepath.Join(t.TempDir(), "lease.db"), "--name", "job", "--admin", "127.0.0.1:0", "--", "sleep", "600"))
	return []string{workers.Await(t, adminAddress), lead.Await(t, adminAddress)}
}

const adminAddress = `admin pages" address=(\S+)`

type dashboard struct{}

func (dashboard) Verdict() (verdict, cause string) { return "healthy", "" }

// startPrometheus returns a function that counts a query's results, or returns -1 for one that fails.
func startPrometheus(t *testing.T, targets []string) func(query string) int {
	registry := prometheus.NewRegistry()
	testkit.Must(t, admin.RegisterVerdict(registry, "billing", dashboard{}))
	program := httptest.NewServer(admin.Handler(admin.Config{Metrics: registry}))
	t.Cleanup(program.Close)
	dir := t.TempDir()
	config := fmt.Sprintf("global: {scrape_interval: 1s}\nrule_files: [%q]\nscrape_configs: [{job_name: weir, static_configs: [{targets: [%s]}]}]\n",
		harness.Root("deploy", "alerts.yml"), strings.Join(append(targets, program.Listener.Addr().String()), ", "))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err, os.WriteFile(filepath.Join(dir, "c.yml"), []byte(config), 0o600))
	address := free.Addr().String()
	testkit.Must(t, free.Close())
	harness.Start(t, exec.Command("prometheus", "--config.file", filepath.Join(dir, "c.yml"), "--storage.tsdb.path", dir, "--web.listen-address", address)).Await(t, "ready to receive")

	return func(query string) int {
		resp, err := http.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {query}})
		testkit.Must(t, err)
		text, err := io.ReadAll(resp.Body)
		var reply struct {
			Data struct{ Result []json.RawMessage }
		}
		if testkit.Must(t, err, resp.Body.Close(), json.Unmarshal(text, &reply)); resp.StatusCode != http.StatusOK {
			return -1
		}
		return len(reply.Data.Result)
	}
}

func TestDeployment(t *testing.T) {
	weir := harness.Build(t, ".", "./cmd/weir")
	member := startMember(t, weir)
	results := startPrometheus(t, append(startOthers(t, weir), member.Await(t, adminAddress)))
	testkit.Wait(t, "the scrapes", func() bool {
		return results(`weir_group_members_wanted{group="billing"}`) > 0 && results("weir_backlog_messages") > 0 && results("weir_fence_refusals_total") == 2 &&
			results("weir_batch_size_messages_count") > 0 && results("weir_group_verdict") > 0
	})
	testkit.Equal(t, "a metric that does not exist, and a query that is wrong", fmt.Sprint(results("weir_backlog"), results("sum(")), "0 -1")

	t.Run("each metric exists", func(t *testing.T) {
		files, err := os.ReadDir(harness.Root("deploy"))
		testkit.Must(t, err)
		named := 0
		for _, file := range files {
			for _, metric := range find(`\b((?:weir|process)_[a-z_]+)`, read(t, "deploy", file.Name())) {
				if named++; results(metric) < 1 {
					t.Errorf("%s names %s, which Prometheus has not scraped", file.Name(), metric)
				}
			}
		}
		testkit.Equal(t, "it has looked at the metrics", named > 50, true)
	})
	t.Run("the queries run", func(t *testing.T) {
		var grafana struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		var keda struct {
			Spec struct {
				Triggers []struct{ Metadata struct{ Query string } }
			}
		}
		testkit.Must(t, json.Unmarshal([]byte(read(t, "deploy", "grafana.json")), &grafana), yaml.Unmarshal([]byte(read(t, "deploy", "keda.yaml")), &keda))
		variables := strings.NewReplacer("$group", "billing", "$__rate_interval", "1m", "$__range", "1h")
		for _, panel := range grafana.Panels {
			for _, target := range panel.Targets {
				testkit.Equal(t, target.Expr+" runs", results(variables.Replace(target.Expr)) >= 0, true)
			}
		}
		for _, trigger := range keda.Spec.Triggers {
			testkit.Equal(t, "results of "+trigger.Metadata.Query, results(trigger.Metadata.Query), 1)
		}
		testkit.Equal(t, "there are panels and triggers", len(grafana.Panels) > 0 && len(keda.Spec.Triggers) > 0, true)
	})
	t.Run("systemd takes the unit", func(t *testing.T) {
		unit := filepath.Join(t.TempDir(), "weir@billing.service")
		testkit.Must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(read(t, "deploy", "weir@.service"), "ExecStart=weir", "ExecStart="+weir)), 0o644))
		testkit.Equal(t, "complaints", strings.Contains(harness.Run(t, "", "systemd-analyze", "verify", unit), "weir@"), false)
	})
	t.Run("the Dockerfile has the module's Go", func(t *testing.T) {
		testkit.Contains(t, read(t, "deploy", "Dockerfile"), "FROM golang:"+find(`(?m)^go (\d+\.\d+)`, read(t, "go.mod"))[0]+" ", " ./cmd/weir\n")
	})
	member.Stop(t)
}
