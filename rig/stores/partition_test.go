package stores_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A network is three hosts on a switch, each a network namespace. It needs root.
type network struct {
	t    *testing.T
	name string
}

func newNetwork(t *testing.T) network {
	n := network{t, testkit.Name()}
	add := func(namespace string) {
		n.ip("netns add " + namespace)
		t.Cleanup(func() { n.ip("netns delete " + namespace) })
	}
	add(n.name)
	n.ip("-n " + n.name + " link add switch up type bridge")
	for i := range 3 {
		add(n.host(i))
		n.ip(fmt.Sprintf("-n %s link add port%d up master switch type veth peer name eth0 netns %s", n.name, i, n.host(i)))
		for _, setting := range []string{"address add " + n.address(i) + "/24 dev eth0", "link set eth0 up", "link set lo up"} {
			n.ip("-n " + n.host(i) + " " + setting)
		}
	}
	return n
}

func (n network) ip(args string)     { harness.Run(n.t, "", "ip", strings.Fields(args)...) }
func (n network) host(i int) string  { return fmt.Sprint(n.name, "-", i) }
func (network) address(i int) string { return fmt.Sprint("192.0.2.", i+1) }

func (n network) start(i int, args ...string) *harness.Process {
	return harness.Start(n.t, exec.CommandContext(context.Background(), "ip", append([]string{"netns", "exec", n.host(i)}, args...)...))
}

// plug leaves the host's link up, so that it hears nothing, not even an error.
func (n network) plug(i int, in bool) {
	n.ip(fmt.Sprint("-n ", n.name, " link set port", i, map[bool]string{true: " master switch", false: " nomaster"}[in]))
}

// Each host has an etcd node and a candidate. The leader's host is cut off, and then
// the next leader's: so both a follower and a leader of etcd may be the minority.
func testPartition(t *testing.T) {
	etcd, dir := harness.Own(t, "RIG_ETCD"), t.TempDir()
	n, journal := newNetwork(t), filepath.Join(dir, "journal")
	var peers []string
	for i := range 3 {
		peers = append(peers, fmt.Sprintf("n%d=http://%s:2380", i, n.address(i)))
	}
	candidate := func(i int) *harness.Process {
		return n.start(i, harness.Binary(), "lead", "--lease", "etcd://127.0.0.1", "--name", "job", "--ttl", ttl().String(), "--",
			"sh", "-c", `while echo "$WEIR_TOKEN $0" >>"$1"; do sleep 0.05; done`, strconv.Itoa(i), journal)
	}
	var candidates []*harness.Process
	for i, peer := range peers {
		name, url, _ := strings.Cut(peer, "=")
		n.start(i, etcd, "--name", name, "--data-dir", filepath.Join(dir, name), "--log-level", "error",
			"--listen-peer-urls", url, "--initial-advertise-peer-urls", url, "--initial-cluster", strings.Join(peers, ","))
		candidates = append(candidates, candidate(i))
	}

	read := func() (tokens []int64, last int) {
		text, _ := os.ReadFile(journal)
		last = -1
		for line := range strings.Lines(string(text)) {
			var token int64
			if _, err := fmt.Sscanln(line, &token, &last); err == nil {
				tokens = append(tokens, token)
			}
		}
		return tokens, last
	}
	awaitLeader := func(not int) (leader int) {
		testkit.Wait(t, "a leader", func() bool { _, leader = read(); return leader >= 0 && leader != not })
		return leader
	}

	for range 2 {
		minority := awaitLeader(-1)
		for i, c := range candidates {
			if i != minority {
				c.Await(t, "standing by")
			}
		}
		n.plug(minority, false)
		awaitLeader(minority)
		candidates[minority].Await(t, "no longer leading")

		// Nor does a candidate lead that starts on that side while the lease is free.
		for _, c := range candidates {
			c.Stop(t)
		}
		before, _ := read()
		candidates[minority] = candidate(minority)
		candidates[minority].Await(t, "waiting for the lease's store")
		after, _ := read()
		testkit.Equal(t, "writes on the minority's side", len(after)-len(before), 0)

		n.plug(minority, true)
		testkit.Wait(t, "that candidate to lead", func() bool { _, last := read(); return last == minority })
		for i := range candidates {
			if i != minority {
				candidates[i] = candidate(i)
			}
		}
	}
	tokens, _ := read()
	testkit.Must(t, history.OneLeader(tokens))
	testkit.Equal(t, "there were five leaders or more", len(slices.Compact(tokens)) >= 5, true)
}
