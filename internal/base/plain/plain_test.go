package plain

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTextStaysText(t *testing.T) {
	pieces := []string{"a", "é", "😀", " ", "\t", "\r", "\n", "\x1b[2J", "\u009b", "\u202e", "\U000e0001", "\x7f", "'", `"`, `\`, "$(id)", "`id`", "=", "+", "-", "@", "\xff"}
	r := rand.New(rand.NewPCG(1, 1))
	harmless := func(s string) bool {
		return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
	}
	var script, words strings.Builder
	for range 2000 {
		s := ""
		for range r.IntN(6) {
			s += pieces[r.IntN(len(pieces))]
		}
		if !harmless(Text(s)) || !harmless(Name(s)) || harmless(s) && Text(s) != s {
			t.Fatalf("%q as text is %q", s, Text(s))
		}
		if field := strings.TrimSpace(Field(s)); !harmless(field) || field != "" && strings.ContainsAny(field[:1], "=+-@") {
			t.Fatalf("%q as a field is %q", s, field)
		}
		var line bytes.Buffer
		var back string
		if err := JSON(&line, s); err != nil || json.Unmarshal(line.Bytes(), &back) != nil || back != string([]rune(s)) || !harmless(strings.TrimSpace(line.String())) {
			t.Fatalf("%q as JSON is %q", s, line.String())
		}
		script.WriteString("printf '%s|' " + Word(s) + "\n")
		words.WriteString(s + "|")
	}
	shell := exec.Command("sh")
	shell.Stdin = strings.NewReader(script.String())
	if out, err := shell.Output(); err != nil || string(out) != words.String() {
		t.Errorf("a shell read other words: %v", err)
	}
}

func TestASmallRateIsNotShownAsZero(t *testing.T) {
	for rate, want := range map[float64]string{0: "0/s", 0.04: "<0.1/s", 0.06: "0.1/s", 1200: "1,200/s"} {
		if got := Rate(rate); got != want {
			t.Errorf("%v is shown as %q, want %q", rate, got, want)
		}
	}
}
