// Package incident gathers one archive for an incident's review. It has no secret and no message's body.
package incident

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/doctor"
	"github.com/weir/weir/internal/ops/status"
)

const (
	// maxDebugBundles is the most members that are asked for their recent log and their stacks.
	maxDebugBundles = 20

	deadLetterTimeLimit = 3 * time.Second
	latestDeadLetters   = 50
)

// A Report is the files of an archive.
type Report struct {
	// Missing has a line for each thing that could not be gathered, and why.
	Missing []string

	files []file
}

type file struct{ name, text string }

func (r *Report) add(name, text string) { r.files = append(r.files, file{name, text}) }

func addJSON[T any](r *Report, name string, v T) {
	var line, indented bytes.Buffer
	if err := cmp.Or(plain.JSON(&line, v), json.Indent(&indented, line.Bytes(), "", "  ")); err != nil {
		r.addMissing(name, err)
		return
	}
	r.add(name, indented.String())
}

func (r *Report) addMissing(what string, cause error) {
	r.Missing = append(r.Missing, plain.Text(mask.Secrets(what+": "+cause.Error())))
}

// Gather collects a group's Report. It fails only if it cannot get the status, or ctx ends; whatever else it cannot get
// is listed in Missing. settings are the caller's own, and must have no secret in them. It sets m.Masked.
func Gather(ctx context.Context, m *status.Monitor, settings map[string]string) (*Report, error) {
	m.Masked = true
	s, err := m.LookTwice(ctx)
	if err != nil {
		return nil, err
	}
	r := &Report{}
	r.add("status.txt", s.Text())
	addJSON(r, "status.json", s)

	peers, _ := m.Peers(ctx) // If this fails, the status says why.
	r.addMembers(peers)
	r.addDebugBundles(ctx, m, membersToAsk(peers))
	r.add("doctor.txt", doctor.Text(doctor.Diagnose(ctx, m, weir.Config{})))
	if err := r.addDeadLetters(ctx, m); err != nil {
		r.addMissing("the dead letters", err)
	}
	addJSON(r, "settings.json", settings)
	if len(r.Missing) > 0 {
		r.add("missing.txt", strings.Join(r.Missing, "\n")+"\n")
	}
	return r, ctx.Err()
}

func (r *Report) addDeadLetters(ctx context.Context, m *status.Monitor) error {
	topics, err := m.DeadLetterSources(ctx)
	if err != nil {
		return err
	}
	client, err := dlq.Open(m.Broker, m.Group, topics)
	if err != nil {
		return err
	}
	client.Decoder = m.Decoder
	listing, err := client.List(ctx, dlq.Filter{}, dlq.ListOptions{Latest: latestDeadLetters, TimeLimit: deadLetterTimeLimit, Masked: true})
	if err != nil {
		return err
	}
	addJSON(r, "dead-letters.json", listing)
	return nil
}

func (r *Report) addMembers(peers []member.Peer) {
	addJSON(r, "members.json", append([]member.Peer{}, peers...)) // With none, JSON is to show [] and not null.
	for _, p := range peers {
		if p.Report != nil {
			addJSON(r, "members/"+p.ID+"/settings.json", p.Report.Settings)
			r.addParking(&p)
		}
	}
}

// addParking adds what a member says of its parking logs, by topic. That has counts and the broker's errors, and no handler's.
func (r *Report) addParking(p *member.Peer) {
	topics := map[string]*member.ParkingReport{}
	for _, t := range p.Report.Topics {
		if t.Parking != nil {
			topics[t.Topic] = t.Parking
		}
	}
	if len(topics) > 0 {
		addJSON(r, "members/"+p.ID+"/parking.json", topics)
	}
}

// membersToAsk returns the ids of weir's live members. Those in trouble come first, since not all may be asked.
func membersToAsk(peers []member.Peer) []string {
	var troubled, others []string
	for _, p := range peers {
		if p.Report == nil || p.Verdict != member.Alive {
			continue
		}
		failsToPark := slices.ContainsFunc(p.Report.Topics, func(t member.TopicReport) bool { return t.Parking != nil && t.Parking.Fault != nil })
		isWell := len(p.Report.Stuck)+len(p.Report.Parked) == 0 && !failsToPark && (p.Status == fleet.Working || p.Status == fleet.Idle)
		if isWell {
			others = append(others, p.ID)
		} else {
			troubled = append(troubled, p.ID)
		}
	}
	return slices.Concat(troubled, others)
}

// addDebugBundles asks the first of these members for their recent log and their stacks, and adds the answers.
func (r *Report) addDebugBundles(ctx context.Context, m *status.Monitor, ids []string) {
	if len(ids) == 0 {
		r.addMissing("events and stacks", errors.New("no member of weir's is running; their logs have the events"))
		return
	}
	if len(ids) > maxDebugBundles {
		r.addMissing("events and stacks", fmt.Errorf("only %d of the %d live members were asked", maxDebugBundles, len(ids)))
		ids = ids[:maxDebugBundles]
	}
	unanswered := func(p member.Peer) bool { return p.DebugBundle == nil && slices.Contains(ids, p.ID) }
	var peers []member.Peer
	_, err := m.Send(ctx, fleet.Command{DebugBundles: ids})
	if err == nil {
		peers, err = m.Await(ctx, func(peers []member.Peer) bool { return !slices.ContainsFunc(peers, unanswered) })
	}
	if err != nil {
		r.addMissing("events and stacks, which need the permission to send commands", err)
		return
	}
	for _, p := range peers {
		if unanswered(p) {
			r.addMissing("the events and stacks of "+p.ID, errors.New("it has not answered"))
		} else if bundle := p.DebugBundle; bundle != nil {
			r.add("members/"+p.ID+"/events.log", plain.Lines(strings.Join(bundle.Events, "\n"))+"\n")
			r.add("members/"+p.ID+"/stacks.txt", plain.Lines(strings.ReplaceAll(bundle.Go+"\n"+bundle.Stacks, "\t", "  ")))
		}
	}
}

// Write writes the files as a .tar.gz, all in one folder.
func (r *Report) Write(out io.Writer, folder string) error {
	packed := gzip.NewWriter(out)
	archive := tar.NewWriter(packed)
	for _, f := range r.files {
		name := strings.ReplaceAll(f.name, "..", "__") // A member chooses its own id, which must not lead out of the folder.
		if err := archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: 0o600, Size: int64(len(f.text)), ModTime: time.Now()}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, f.text); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), packed.Close())
}
