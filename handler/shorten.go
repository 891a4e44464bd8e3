package handler

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"sort"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

const (
	// maxVitalPart is the size up to which a part that weir or HTTP gives a meaning is left out last.
	maxVitalPart = 1 << 10

	// These bound the list of what is left out.
	maxOmittedName = 64
	maxOmittedList = 400
)

// A view is a message as it is passed to a program: whole, or without some of its metadata.
type view struct {
	*weir.Message
	shortened bool
	omitted   string // the names of the parts that are left out, with commas between them
}

// A part is a piece of metadata whose size the producer chooses, such as the key or a header.
type part struct {
	name    string
	size    int
	vital   bool                // weir or HTTP gives it a meaning
	restore func(*weir.Message) // copies it into a shortened message
}

// cost ranks the parts: the one with the highest is left out first.
func (p part) cost() int {
	if p.vital && p.size <= maxVitalPart {
		return 0
	}
	return p.size
}

func partsOf(m *weir.Message) []part {
	var parts []part
	add := func(name string, value []byte, vital bool, restore func(*weir.Message)) {
		parts = append(parts, part{name, len(name) + len(escapeValue(string(value))), vital, restore})
	}
	add("Id", []byte(m.ID), true, func(to *weir.Message) { to.ID = m.ID })
	add("Key", m.Key, true, func(to *weir.Message) { to.Key = m.Key })
	add("Broker-Key", m.BrokerKey, true, func(to *weir.Message) { to.BrokerKey = m.BrokerKey })
	for _, p := range m.Properties {
		add(p.Name, p.Value, true, func(to *weir.Message) { to.Properties = append(to.Properties, p) })
	}
	for _, h := range m.Headers {
		add("Header-"+h.Name, h.Value, isVital(h.Name), func(to *weir.Message) { to.Headers = append(to.Headers, h) })
	}
	return parts
}

func isVital(header string) bool {
	_, isAttribute := attributeName(header)
	header = strings.ToLower(header)
	return isAttribute || header == broker.ContentType || header == broker.ContentEncoding || slices.Contains(traceHeaders, header)
}

// shorten leaves out as few of the largest parts of m as it takes to fit. The body stays whole.
// An id that is left out is replaced by its hash, which still tells one message from another.
func shorten(m *weir.Message, fits func(view) bool) view {
	parts := partsOf(m)
	largestFirst := make([]int, len(parts))
	for i := range parts {
		largestFirst[i] = i
	}
	slices.SortStableFunc(largestFirst, func(a, b int) int { return cmp.Compare(parts[b].cost(), parts[a].cost()) })

	// without returns the message without its n largest parts.
	without := func(n int) view {
		short := *m
		short.ID = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(m.ID)))
		short.Key, short.BrokerKey = nil, nil
		short.Properties, short.Headers = nil, nil
		for _, i := range slices.Sorted(slices.Values(largestFirst[n:])) {
			parts[i].restore(&short)
		}
		if m.ID == "" {
			short.ID = "" // or all such messages would share one
		}
		return view{Message: &short, shortened: true}
	}
	n := sort.Search(len(parts), func(n int) bool { return fits(without(n)) })
	v := without(n)

	var omitted []string
	for _, i := range largestFirst[:n] {
		omitted = append(omitted, parts[i].name)
	}
	if slices.ContainsFunc(v.Headers, func(h weir.Header) bool { return isFragile(h.Name) && !isShort(h) }) {
		omitted = append(omitted, "Headers")
	}
	v.omitted = listOf(omitted)
	return v
}

// listOf percent-encodes names, and ends with "..." if there are too many.
func listOf(names []string) string {
	var list []string
	size := 0
	for _, name := range names {
		if size > maxOmittedList {
			list = append(list, "...")
			break
		}
		name = url.PathEscape(name[:min(len(name), maxOmittedName)])
		list = append(list, name)
		size += len(name) + len(",")
	}
	return strings.Join(list, ",")
}

// An omissionLog reports shortened messages: the first few, and then one each second.
type omissionLog struct {
	log   *slog.Logger
	often rate.Sometimes
}

func newOmissionLog(log *slog.Logger) *omissionLog {
	return &omissionLog{cmp.Or(log, slog.Default()), rate.Sometimes{First: 10, Interval: time.Second}}
}

func (l *omissionLog) report(v view, cause string) {
	l.often.Do(func() {
		l.log.Warn("a message's largest headers are left out, and the handler is told which",
			"topic", v.Topic, "partition", v.Partition, "offset", v.Offset, "omitted", v.omitted, "cause", cause)
	})
}
