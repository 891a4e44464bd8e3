package dashboard

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
)

// maxLoggedText is the most characters of one value from a request in the log.
const maxLoggedText = 200

// action logs a call that changes something, before it is carried out and again if it fails.
func action[T any](d *Dashboard, fn func(call) (T, error)) func(call) (T, error) {
	return func(c call) (T, error) {
		log := d.logFor(c.http)
		log.LogAttrs(c.ctx, slog.LevelInfo, "dashboard action", c.subject()...)
		result, err := fn(c)
		if err != nil {
			log.Warn("dashboard action failed", "error", explain(err))
		}
		return result, err
	}
}

// logFor returns a logger that says what a request asks for, and where it came from. The address is that of
// the connection. The other values are what the client, or a proxy on the way, says of itself.
func (d *Dashboard) logFor(r *http.Request) *slog.Logger {
	log := d.cfg.Logger.With("action", plain.Cut(strings.TrimPrefix(r.URL.Path, "/api/"), maxLoggedText), "from", r.RemoteAddr)
	if forwarded := strings.Join(r.Header.Values("X-Forwarded-For"), ", "); forwarded != "" {
		log = log.With("forwarded_for", plain.Cut(forwarded, maxLoggedText))
	}
	return log.With("user_agent", plain.Cut(r.UserAgent(), maxLoggedText))
}

// subject says what an action is for. It has no body, not even a corrected one.
func (r *request) subject() (attrs []slog.Attr) {
	add := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, plain.Cut(value, maxLoggedText)))
		}
	}
	add("member", r.Member)
	add("id", r.ID)
	if r.Key != nil {
		add("key", *r.Key)
	}
	add("key_part", r.KeyPart)
	add("reason", r.Reason)
	add("error_part", r.Error)
	add("error_pattern", r.Pattern)
	add("app_version", r.Version)
	add("replay_id", r.ReplayID)
	if !r.Since.IsZero() {
		attrs = append(attrs, slog.Time("since", r.Since))
	}
	if r.Serial != 0 {
		attrs = append(attrs, slog.Int64("serial", r.Serial))
	}
	if r.Plan != nil {
		add("repair", string(r.Plan.Repair.Action))
		attrs = append(attrs, slog.Int64("keys", r.Plan.Keys), slog.Bool("corrected", r.Plan.Repair.Body != nil))
		if r.Plan.One != nil {
			add("key", r.Plan.One.Key)
		}
	}
	return attrs
}

// command adapts a call that sends a command to the members, and has no result.
func command(send func(call) error) func(call) (struct{}, error) {
	return func(c call) (done struct{}, err error) {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, commandTimeout)
		defer cancel()
		return done, send(c)
	}
}

func skip(c call) error { return c.monitor.Skip(c.ctx, c.Member, c.Serial) }

// setMode returns a command for the member that the request names, or else for the group.
func setMode(mode fleet.Mode) func(call) error {
	return func(c call) error {
		_, err := c.monitor.Send(c.ctx, fleet.Command{Member: c.Member, Mode: mode})
		return err
	}
}
