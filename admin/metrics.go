package admin

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
)

// Metrics are the Prometheus metrics of one Consumer. Set Config.OnAttempt to
// Observe, and call Register with the Consumer.
type Metrics struct {
	// pattern stands for every topic in the labels of a Consumer that has one, so that its series do not grow with them.
	pattern atomic.Pointer[string]

	// byTopic is replaced as a whole, under mu, so that an attempt needs no lock to read it.
	byTopic atomic.Pointer[map[string]*series]
	mu      sync.Mutex
}

// NewMetrics returns Metrics that are not yet registered.
func NewMetrics() *Metrics {
	m := new(Metrics)
	m.byTopic.Store(&map[string]*series{})
	return m
}

// Observe records an attempt.
func (m *Metrics) Observe(a weir.Attempt) {
	topic := a.Topic
	if pattern := m.pattern.Load(); pattern != nil {
		topic = *pattern
	}
	s := (*m.byTopic.Load())[topic]
	if s == nil {
		s = m.seriesOf(label(topic))
	}
	s.observe(&a)
}

// seriesOf returns the histograms with this label, and makes them unless they exist.
func (m *Metrics) seriesOf(topic string) *series {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := *m.byTopic.Load()
	if all[topic] == nil {
		all = maps.Clone(all)
		all[topic] = newSeries()
		m.byTopic.Store(&all)
	}
	return all[topic]
}

// Register adds c's metrics to reg, with its group as a label. Where reg has a Consumer of that
// group already, the second also gets the label consumer="2", and so on.
func (m *Metrics) Register(reg prometheus.Registerer, c *weir.Consumer) error {
	stats := c.Stats()
	if stats.Pattern != "" {
		m.mu.Lock()
		m.pattern.Store(&stats.Pattern)
		m.byTopic.Store(&map[string]*series{label(stats.Pattern): newSeries()}) // without the attempts before this call
		m.mu.Unlock()
	}
	for _, t := range stats.Topics {
		m.seriesOf(label(t.Topic))
	}
	labels := prometheus.Labels{"group": label(stats.Group)}
	own := &collector{Metrics: m, consumer: c}
	err := prometheus.WrapRegistererWith(labels, reg).Register(own)
	taken, _ := errors.AsType[prometheus.AlreadyRegisteredError](err)
	first, ours := taken.ExistingCollector.(*collector)
	if !ours || first.consumer == c {
		return err
	}
	labels["consumer"] = strconv.FormatInt(1+first.others.Add(1), 10)
	return prometheus.WrapRegistererWith(labels, reg).Register(undescribed{own})
}

// An undescribed collector does not announce its metrics, so the registry lets it have other labels than the first
// collector of those.
type undescribed struct{ *collector }

func (undescribed) Describe(chan<- *prometheus.Desc) {}

// label makes s a valid value for a label.
func label(s string) string { return strings.ToValidUTF8(s, "?") }

// A figure is a metric that is read from Stats at each scrape.
type figure struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) figure {
	return figure{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) figure {
	return figure{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

var (
	ready         = gauge("weir_ready", "1 while the member is connected and has found its topics.")
	claims        = gauge("weir_claims", "Partitions and queues that this member has a claim on.")
	backlog       = gauge("weir_backlog_messages", "Unfinished messages: in memory, at the broker and parked.", "topic", "partition")
	oldest        = gauge("weir_oldest_unfinished_age_seconds", "Age of the oldest unfinished message in memory.", "topic", "partition")
	buffered      = gauge("weir_buffered_messages", "Unfinished messages in memory.", "topic", "partition")
	bufferedBytes = gauge("weir_buffered_bytes", "Size of the unfinished messages in memory.", "topic", "partition")
	running       = gauge("weir_running_handlers", "Handlers at work.", "topic", "partition")
	stuck         = gauge("weir_stuck_handlers", "Handlers that ignore their timeout.", "topic", "partition")
	held          = gauge("weir_held_messages", "Messages that have used their attempts and hold their keys.", "topic", "partition")
	postponed     = gauge("weir_postponed_messages", "Messages that are postponed again and again while others succeed, or whose route is down.", "topic", "partition")
	early         = gauge("weir_early_messages", "Messages that came too early, and wait while later ones of their keys go on.", "topic", "partition")
	quarantine    = gauge("weir_quarantine", "1 while weir looks for a message that kills the process.", "topic", "partition")
	stalled       = gauge("weir_stalled_seconds", "How long the claim has had a backlog while nothing ran or finished on it.", "topic", "partition")
	shards        = gauge("weir_shards", "Parts of the topic that the members share out; 0 where the broker does that.", "topic")
	outage        = gauge("weir_outage", "1 while nothing succeeds, and only single messages probe the handler.", "topic")
	budget        = gauge("weir_dead_letter_budget", "Failing messages that may still become dead letters; every 10 successes give one back.", "topic")
	limit         = gauge("weir_concurrency_limit", "The present limit on handlers at once.", "topic")
	attempts      = counter("weir_attempts_total", "Attempts at messages, by outcome.", "topic", "outcome")
	deadLetters   = counter("weir_dead_letters_total", "Dead letters stored, by reason.", "topic", "reason")
	storeFailures = counter("weir_dead_letter_failures_total", "Tries at storing a dead letter that failed.", "topic")
	timeouts      = counter("weir_timeouts_total", "Jobs that have outlasted the timeout.", "topic")
	missed        = counter("weir_missed_messages_total", "Messages that the broker deleted before they were read.", "topic")
	emptyPolls    = counter("weir_empty_polls_total", "Waits for messages that brought none.")
	rebalances    = counter("weir_rebalances_total", "Changes in the set of this member's claims.")

	throttled     = gauge("weir_throttled", "1 while the handler answers every message with 429, and is probed sparingly.", "topic")
	parkedKeys    = gauge("weir_parked_keys", "Keys whose messages are parked in the broker.", "topic", "partition")
	parked        = gauge("weir_parked_messages", "The part of the backlog that is parked.", "topic", "partition")
	parkedWaiting = gauge("weir_parked_waiting_messages", "Parked messages whose keys wait for a time or an operator.", "topic", "partition")
	damagedKeys   = gauge("weir_parked_damaged_keys", "Parked keys whose next message cannot be read.", "topic", "partition")
	nextRetry     = gauge("weir_parked_next_retry_timestamp_seconds", "When the next attempt at a parked key is due; 0 if none has a time.", "topic", "partition")
	parkingFails  = gauge("weir_parking_failing", "1 while the parking log cannot be read or written.", "topic", "partition")
	parkingDenied = gauge("weir_parking_denied", "1 while the member lacks the permission to park.", "topic")

	filtered      = counter("weir_filtered_messages_total", "Messages that the filter has dropped.", "topic")
	decodingWaits = gauge("weir_decoding_blocked", "1 while messages wait for the schema registry, or since too many cannot be decoded or filtered.", "topic", "partition")

	brokenConnections = counter("weir_broken_connections_total", "Connections that the broker or the network has ended.")
	lostClaims        = counter("weir_lost_claims_total", "Claims that have ended with no drain, as when their channel or session failed.", "topic")
	clock             = gauge("weir_clock_timestamp_seconds", "The time by this member's clock.")

	// These repeat counts with the version as a label, so that a rate is never taken across a deploy.
	versionAttempts    = counter("weir_version_attempts_total", "Attempts at messages, by the handler's version and the outcome.", "topic", "app_version", "outcome")
	versionDeadLetters = counter("weir_version_dead_letters_total", "Dead letters stored, by the handler's version.", "topic", "app_version")

	figures = []figure{
		brokenConnections, lostClaims, clock, versionAttempts, versionDeadLetters,
		filtered, decodingWaits,
		throttled, parkedKeys, parked, parkedWaiting, damagedKeys, nextRetry, parkingFails, parkingDenied,
		ready, claims, backlog, oldest, buffered, bufferedBytes, running, stuck, held, postponed, early, quarantine, stalled, shards, outage, budget, limit,
		attempts, deadLetters, storeFailures, timeouts, missed, emptyPolls, rebalances,
	}
)

// A collector gives Prometheus the metrics of one Consumer at each scrape.
type collector struct {
	*Metrics
	consumer *weir.Consumer
	others   atomic.Int64 // counts the later Consumers of the same group in its registry
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, h := range histograms {
		out <- h.desc
	}
	for _, f := range slices.Concat(figures, fleetFigures) {
		out <- f.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for topic, s := range *c.byTopic.Load() {
		s.collect(topic, out)
	}
	put := func(f figure, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
	}

	stats := c.consumer.Stats()
	collectFleet(&stats, put)
	put(ready, oneIf(c.consumer.Ready() == nil))
	put(claims, float64(len(stats.Claims)))
	put(emptyPolls, float64(stats.EmptyPolls))
	put(rebalances, float64(stats.Rebalances))
	put(brokenConnections, float64(stats.BrokenConnections))
	put(clock, unixSeconds(time.Now()))
	version := label(stats.AppVersion)
	for _, t := range stats.Topics {
		topic := label(t.Topic)
		for outcome, n := range t.Attempts {
			put(attempts, float64(n), topic, string(outcome))
			put(versionAttempts, float64(n), topic, version, string(outcome))
		}
		var letters int64
		for reason, n := range t.DeadLetters {
			put(deadLetters, float64(n), topic, reason)
			letters += n
		}
		put(versionDeadLetters, float64(letters), topic, version)
		put(lostClaims, float64(t.LostClaims), topic)
		put(filtered, float64(t.Filtered), topic)
		put(storeFailures, float64(t.StoreFailures), topic)
		put(outage, oneIf(t.Outage), topic)
		put(throttled, oneIf(t.Throttled), topic)
		put(parkingDenied, oneIf(t.ParkingDenied), topic)
		put(shards, float64(t.Shards), topic)
		put(budget, float64(t.Budget), topic)
		put(limit, float64(t.Limit), topic)
		put(timeouts, float64(t.Timeouts), topic)
		put(missed, float64(t.Missed), topic)
	}
	if stats.Pattern != "" {
		stats.Claims = []weir.ClaimStats{sumOfClaims(stats.Claims)}
	}
	for _, claim := range stats.Claims {
		where := []string{label(claim.Topic), strconv.Itoa(int(claim.Partition))}
		if stats.Pattern != "" {
			where = []string{label(stats.Pattern), "all"}
		}
		put(backlog, float64(claim.Backlog), where...)
		put(oldest, claim.OldestAge.Seconds(), where...)
		put(buffered, float64(claim.Buffered), where...)
		put(bufferedBytes, float64(claim.BufferedBytes), where...)
		put(stuck, float64(claim.Stuck), where...)
		put(held, float64(claim.Held), where...)
		put(postponed, float64(claim.Postponed), where...)
		put(early, float64(claim.Early), where...)
		put(quarantine, oneIf(claim.Quarantine), where...)
		put(stalled, claim.Stalled.Seconds(), where...)
		put(running, float64(claim.Running), where...)
		put(parkedKeys, float64(claim.ParkedKeys), where...)
		put(parked, float64(claim.ParkedMessages), where...)
		put(parkedWaiting, float64(claim.ParkedWaiting), where...)
		put(damagedKeys, float64(claim.DamagedKeys), where...)
		put(nextRetry, unixSeconds(claim.NextDue), where...)
		put(decodingWaits, oneIf(claim.DecodeError != nil), where...)
		put(parkingFails, oneIf(claim.ParkingError != nil), where...)
	}
}

// unixSeconds returns a time as Prometheus has it, and 0 for the zero time.
func unixSeconds(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.Unix())
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
