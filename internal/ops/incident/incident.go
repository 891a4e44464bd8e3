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
	maxDossiers = 20

	lettersPatience = 3 * time.Second
	latestLetters   = 50
)

// A Report is the files of an archive.
type Report struct {
	// Missing says what could not be had.
	Missing []string

	names []string
	files map[string][]byte
}

func (r *Report) add(name, text string) {
	r.names, r.files[name] = append(r.names, name), []byte(text)
}

func addJSON[T any](r *Report, name string, v T) {
	var line, indented bytes.Buffer
	if err := cmp.Or(plain.JSON(&line, v), json.Indent(&indented, line.Bytes(), "", "  ")); err != nil {
		r.lack(name, err)
		return
	}
	r.add(name, indented.String())
}

func (r *Report) lack(what string, err error) {
	r.Missing = append(r.Missing, plain.Text(mask.Secrets(what+": "+err.Error())))
}

// Gather fails only without a status. settings are the caller's own, with no secret in them.
func Gather(ctx context.Context, m *status.Monitor, settings map[string]string) (*Report, error) {
	m.Masked = true
	r := &Report{files: map[string][]byte{}}
	s, err := m.LookTwice(ctx)
	if err != nil {
		return nil, err
	}
	r.add("status.txt", s.Text())
	addJSON(r, "status.json", s)
	r.members(ctx, m, &s)
	r.add("doctor.txt", doctor.Text(doctor.Diagnose(ctx, m, weir.Config{})))
	if err := r.letters(ctx, m); err != nil {
		r.lack("the dead letters", err)
	}
	addJSON(r, "settings.json", settings)
	if len(r.Missing) > 0 {
		r.add("missing.txt", strings.Join(r.Missing, "\n")+"\n")
	}
	return r, ctx.Err()
}

func (r *Report) letters(ctx context.Context, m *status.Monitor) error {
	topics, err := m.Discover(ctx)
	if err != nil {
		return err
	}
	box, err := dlq.Open(m.Broker, m.Group, topics)
	if err != nil {
		return err
	}
	listing, err := box.List(ctx, dlq.Filter{}, dlq.ListOptions{Latest: latestLetters, TimeLimit: lettersPatience, Masked: true})
	if err == nil {
		addJSON(r, "dead-letters.json", listing)
	}
	return err
}

// members asks those that are in trouble first.
func (r *Report) members(ctx context.Context, m *status.Monitor, s *status.Status) {
	peers, _ := m.Peers(ctx) // the status says why there are none
	addJSON(r, "members.json", append([]member.Peer{}, peers...))
	var troubled, others []string
	for _, p := range peers {
		if p.Report == nil {
			continue
		}
		addJSON(r, "members/"+p.ID+"/settings.json", p.Report.Settings)
		switch {
		case p.Verdict != member.Alive:
		case len(p.Report.Stuck) > 0 || p.Status != fleet.Working && p.Status != fleet.Idle:
			troubled = append(troubled, p.ID)
		default:
			others = append(others, p.ID)
		}
	}
	asked := slices.Concat(troubled, others)
	if len(asked) == 0 {
		r.lack("events and stacks", errors.New("no member of weir's is running; their logs have the events"))
		return
	} else if len(asked) > maxDossiers {
		asked = asked[:maxDossiers]
		r.lack("events and stacks", fmt.Errorf("only %d of the %d members were asked", maxDossiers, len(s.Members)))
	}
	owes := func(p member.Peer) bool { return p.DebugBundle == nil && slices.Contains(asked, p.ID) }
	_, err := m.Send(ctx, fleet.Command{DebugBundles: asked})
	if err == nil {
		peers, err = m.Await(ctx, func(peers []member.Peer) bool { return !slices.ContainsFunc(peers, owes) })
	}
	if err != nil {
		r.lack("events and stacks, which take the right to send commands", err)
		return
	}
	for _, p := range peers {
		if owes(p) {
			r.lack("the events and stacks of "+p.ID, errors.New("it has not answered"))
		} else if d := p.DebugBundle; d != nil {
			r.add("members/"+p.ID+"/events.log", plain.Lines(strings.Join(d.Events, "\n"))+"\n")
			r.add("members/"+p.ID+"/stacks.txt", plain.Lines(strings.ReplaceAll(d.Go+"\n"+d.Stacks, "\t", "  ")))
		}
	}
}

// Write writes a .tar.gz with one folder.
func (r *Report) Write(out io.Writer, folder string) error {
	packed := gzip.NewWriter(out)
	archive := tar.NewWriter(packed)
	for _, name := range r.names {
		text := r.files[name]
		name = strings.ReplaceAll(name, "..", "__") // a member chooses its own id
		if err := archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()}); err != nil {
			return err
		}
		if _, err := archive.Write(text); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), packed.Close())
}
