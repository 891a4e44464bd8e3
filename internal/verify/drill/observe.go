package drill

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// This file watches a member from the outside, through its log and its admin pages.

// A logEvent is text by which the drill recognizes a line in a member's log.
type logEvent string

const (
	becameReady  logEvent = "msg=ready"
	claimLost    logEvent = "claim lost"
	steppedAside logEvent = " hands " // its work back, or over
	suspected    logEvent = "has missed several heartbeats"
	calledDead   logEvent = "a member is dead"
	surgeOver    logEvent = "the surge is over"

	ranOutOfMemory logEvent = "the leak has reached the limit on memory"
)

var adminLine = regexp.MustCompile(`admin pages" address=(\S+)\n`)

// Write takes the process's log. It looks at each line once it is whole, and keeps only the log's end, for an error.
func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	firstUnread := bytes.LastIndexByte(p.logTail, '\n') + 1
	p.logTail = append(p.logTail, data...)
	lines := p.logTail[firstUnread : bytes.LastIndexByte(p.logTail, '\n')+1]
	if match := adminLine.FindSubmatch(lines); match != nil {
		p.admin = string(match[1])
	}
	for _, s := range []logEvent{becameReady, claimLost, steppedAside, suspected, calledDead, surgeOver, ranOutOfMemory} {
		p.logCounts[s] += bytes.Count(lines, []byte(s))
	}
	p.logTail = p.logTail[max(0, len(p.logTail)-2000):]
	return len(data), nil
}

func (p *process) logCount(s logEvent) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logCounts[s]
}

// logCount returns how often all members together have logged an event.
func (d *drill) logCount(s logEvent) (n int) {
	for _, m := range d.members {
		n += m.logCount(s)
	}
	return n
}

// page returns an admin page, or "" unless it answers 200.
func (p *process) page(path string) string {
	p.mu.Lock()
	address := p.admin
	p.mu.Unlock()
	if address == "" {
		return ""
	}
	client := http.Client{Timeout: timeout}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return ""
	}
	defer func() { _ = resp.Body.Close() }()
	if body, err := io.ReadAll(resp.Body); err == nil && resp.StatusCode == http.StatusOK {
		return string(body)
	}
	return ""
}

// metric returns the sum of all series of a metric, or NaN if the member does not answer.
func (p *process) metric(name string) (total float64) {
	page := p.page("/metrics")
	if page == "" {
		return math.NaN()
	}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			n, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			total += n
		}
	}
	return total
}

// idLabel also matches the end of any text, so that there is always a submatch.
var idLabel = regexp.MustCompile(`member="([^"]+)"|$`)

// id returns the member's id from its metrics, or "".
func (p *process) id() string { return idLabel.FindStringSubmatch(p.page("/metrics"))[1] }
