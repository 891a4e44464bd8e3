// Package dashboard serves one group's dashboard. It is one page that makes no outside
// request, and shows and does nothing without a token.
package dashboard

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/status"
)

// MinToken is the fewest characters in a token.
const MinToken = 16

// Config describes a Dashboard.
type Config struct {
	Broker broker.Broker
	Group  string

	// Topics, TopicPattern and DeadLetter default to what the members or the broker say.
	Topics       []string
	TopicPattern string
	DeadLetter   string

	// Decoder, if set, shows keys and bodies as JSON, and encodes a corrected body. Give it the members'.
	Decoder broker.Decoder

	// Token opens it, as in http://HOST/?token=TOKEN. Make one with crypto/rand.Text.
	Token string

	// Always follows the group from the start. Otherwise that begins with the first request, and ends
	// 10 minutes after the last, so that a dashboard on each member costs nothing while nobody looks.
	Always bool
}

// A Dashboard is an http.Handler. Its links are relative, so it can stand behind http.StripPrefix.
type Dashboard struct {
	cfg      Config
	api      http.Handler
	recorder *recorder
	reading  *semaphore.Weighted // lets one call at a time read the dead letters

	readingKeys *semaphore.Weighted // and one the keys that wait
}

// New checks cfg, and returns a Dashboard. The caller must Close it.
func New(cfg Config) (*Dashboard, error) {
	if len(cfg.Token) < MinToken || strings.ContainsFunc(cfg.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("the dashboard's token must have at least %d characters, of ASCII and without spaces", MinToken)
	}
	if cfg.Broker == nil || cfg.Group == "" {
		return nil, errors.New("the dashboard needs a broker and a group")
	}
	target := status.Target{Broker: cfg.Broker, Group: cfg.Group, Topics: cfg.Topics, TopicPattern: cfg.TopicPattern, DeadLetter: cfg.DeadLetter, Decoder: cfg.Decoder}
	if err := target.CheckPattern(); err != nil {
		return nil, err
	}
	d := &Dashboard{cfg: cfg, reading: semaphore.NewWeighted(1), readingKeys: semaphore.NewWeighted(1)}
	d.recorder = newRecorder(target, cfg.Always)
	d.api = http.NewCrossOriginProtection().Handler(d.routes())
	if cfg.Always {
		d.recorder.touch()
	}
	return d, nil
}

// Close stops following the group, and leaves the Broker open.
func (d *Dashboard) Close() { d.recorder.close() }

// Verdict returns the group's verdict and its cause, in the words of "weir status --json". The verdict is
// "unknown" before the first look, and while the broker cannot be read. A call counts as a request.
func (d *Dashboard) Verdict() (verdict, cause string) {
	d.recorder.touch()
	v, c := d.recorder.verdict()
	return string(v), string(c)
}

// ServeHTTP serves the page and its API. The API takes the token only from a header, since a browser
// adds no such header by itself, and lets no other site's page add one.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Security-Policy", page().policy)
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")

	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	isPage := r.URL.Path == "/" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
	if isPage && token == "" {
		token = r.URL.Query().Get("token")
	}
	code := http.StatusOK
	if subtle.ConstantTimeCompare([]byte(token), []byte(d.cfg.Token)) != 1 {
		code = http.StatusUnauthorized
		h.Set("WWW-Authenticate", "Bearer")
	}
	switch {
	case isPage: // it has nothing of the group's, and asks for the token if it lacks that
		h.Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(code)
		_, _ = w.Write(page().html) // it fails only if the browser has gone
	case code != http.StatusOK:
		http.Error(w, "this needs the dashboard's token, as Authorization: Bearer TOKEN", code)
	default:
		d.api.ServeHTTP(w, r)
	}
}
