package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func TestTheManualShowsAMissAsOne(t *testing.T) {
	at := func(name string, rate float64) row {
		return row{trial: trial{Name: name, Ranked: name == "weir"}, result: result{Rate: rate}}
	}
	var saved strings.Builder
	testkit.Must(t, json.NewEncoder(&saved).Encode(panel{kafkaJSON, []row{at("bare franz-go loop", 300_000), at("weir", 329_999), at("Watermill", 150_000)}}))
	all, err := readResults(strings.NewReader(saved.String()))
	testkit.Must(t, err)

	text, err := os.ReadFile(harness.Root("docs", "performance.md"))
	testkit.Must(t, err)
	page, err := replaceTable(string(text), all.targetTable())
	testkit.Must(t, err)
	page, err = replaceTable(page, all.floorTable())
	testkit.Must(t, err)
	testkit.Contains(t, page, "330,000 beside 300,000: 109% | **Missed** |", "2.1 times | Met |", "50% of the bare loop |  | Not measured |",
		"| 330,000 | bare franz-go loop | 300,000 | 109% |\n\n")
}
