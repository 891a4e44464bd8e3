package steer

import (
	"fmt"
	"testing"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/testkit"
)

// peers returns a group that has been sent the commands 1 to 5.
func peers() []member.Peer {
	peer := func(id string, verdict member.Verdict, weight float64, command int64) (p member.Peer) {
		p.ID = id
		p.Verdict = verdict
		p.Weight = weight
		p.Command = command
		return p
	}
	idle := peer("idle", member.Alive, 1, 5)
	busy := peer("busy", member.Alive, 1, 5)
	busy.Claims = 2
	busy.Canary = "handler"
	busy.Version = "2.0"
	return []member.Peer{idle, busy, peer("suspect", member.Suspect, 1, 4), peer("dead", member.Dead, 1, 1), peer("foreign", member.Alive, 0, 0)}
}

func TestConfirmations(t *testing.T) {
	for _, c := range []struct {
		name    string
		command fleet.Command
		want    string
	}{
		{"a suspect is waited for, but not the dead or another program", fleet.Command{Mode: fleet.Pause}, "2 [suspect]"},
		{"a drain waits for the last claim", fleet.Command{Mode: fleet.Drain}, "1 [busy suspect]"},
		{"a command for one member waits for no other", fleet.Command{Mode: fleet.Drain, Member: "idle"}, "1 []"},
	} {
		testkit.Equal(t, c.name, fmt.Sprint(confirmations(c.command, 5, peers())), c.want)
	}
}

func TestACommandThatNobodyCanObeyIsRefused(t *testing.T) {
	for want, command := range map[string]fleet.Command{
		`no live member "dead"`:          {Member: "dead"},
		`no live member "foreign"`:       {Member: "foreign"},
		`did you mean "busy"?`:           {Member: "bussy"},
		"no running member has a canary": {Member: "idle", Canary: &fleet.Canary{Percent: 5}},
	} {
		_, err := prepare("g", command, peers())
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestOnlyANewShareOfTheCanaryIsLimitedToTheRunningVersions(t *testing.T) {
	for canary, want := range map[fleet.Canary]string{{Percent: 5}: "[2.0]", {Header: "beta"}: "[2.0]", {Off: true}: "[]"} {
		command, err := prepare("g", fleet.Command{Canary: &canary}, peers())
		testkit.Must(t, err)
		testkit.Equal(t, fmt.Sprintf("%+v", canary), fmt.Sprint(command.Versions), want)
	}
}
