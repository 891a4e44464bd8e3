package member

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

const (
	// keptBeats is for how many heartbeats a member remembers when it sent them.
	keptBeats = 16

	// reportRefresh is how often a Report is sent while it does not change.
	reportRefresh = 10 * time.Second
)

// heartbeatLoop sends a heartbeat in each interval, or sooner when there is news, and a goodbye when ctx
// ends. It makes each just before it is sent, so none pile up while the broker is unreachable.
func (m *Member) heartbeatLoop(ctx context.Context) {
	// The readers connect first. The observer answers a first heartbeat with a summary, which must not
	// be missed. And a broker that takes no writes may stop serving a connection that tries one.
	for end := time.Now().Add(misses * m.cfg.Interval); time.Now().Before(end) && !m.hasTried(readingSummaries, readingCommands); {
		if !pause.For(ctx, m.cfg.Interval/100) {
			return
		}
	}
	// The others may have read a first heartbeat that is not yet confirmed, so that too is followed by a goodbye.
	linkWorks := ctx.Err() == nil
	var last sentReport
	for ctx.Err() == nil {
		tried := time.Now()
		beat := m.nextHeartbeat(false)
		beat.Report = m.nextReport(&last)
		err := m.control.Post(ctx, broker.Heartbeats, beat)
		if ctx.Err() != nil {
			// A stop does not wait for a link that has gone silent.
			linkWorks = linkWorks && time.Since(tried) < max(m.cfg.Interval, goodbyeTimeout)
			break
		}
		linkWorks = err == nil
		if linkWorks {
			m.recordBeat(time.Now())
		}
		m.recordLink(sendingHeartbeats, tried, err)
		if errors.Is(err, broker.ErrDenied) {
			pause.For(ctx, deniedWait)
		}
		pause.For(ctx, m.beatInterval()/10) // however much news there is
		select {
		case <-time.After(time.Until(tried.Add(m.beatInterval()))):
		case <-m.beatNow:
		case <-ctx.Done():
		}
	}
	m.recordBeat(time.Time{})
	if linkWorks {
		m.postGoodbye(ctx, broker.Heartbeats, m.nextHeartbeat(true))
	}
}

// nextHeartbeat numbers and stamps the heartbeat that the last reconcile has prepared.
func (m *Member) nextHeartbeat(goodbye bool) broker.Note {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	h := &m.beat
	h.detail.Seq++
	h.Timestamp = stamp(now.UnixMilli())
	h.detail.UptimeMS = now.Sub(m.started).Milliseconds()
	h.goodbye = goodbye
	if goodbye {
		h.Status = fleet.Offline
	}
	m.sentAt[h.detail.Seq] = now
	delete(m.sentAt, h.detail.Seq-keptBeats)
	if m.rate != nil {
		m.rate.feed.recordSent(now, &h.detail)
	}
	return h.encode()
}

// A sentReport is the last Report that went with a heartbeat.
type sentReport struct {
	encoded []byte
	at      time.Time
}

// nextReport returns the encoded Report to send with a heartbeat, or nil if none is due.
func (m *Member) nextReport(last *sentReport) []byte {
	if m.cfg.Report == nil {
		return nil
	}
	report := m.cfg.Report(m.bundleWanted.Swap(false))
	report.Format = feed.Format
	report.Member = m.id
	report.Repairs = m.lastRepairs()
	report.GroupRate = m.State().GroupRate
	if report.GroupRate != nil {
		report.GroupRate.Unproven = mask.Secrets(report.GroupRate.Unproven)
	}
	encoded, _ := json.Marshal(report) // its figures are finite
	isRepeat := bytes.Equal(encoded, last.encoded) && time.Since(last.at) < reportRefresh
	if isRepeat || len(encoded) > broker.MaxNote {
		return nil
	}
	*last = sentReport{encoded, time.Now()}
	return encoded
}
