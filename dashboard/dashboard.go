// Package dashboard serves one group's dashboard. It is one page that makes no outside
// request, and shows and does nothing without a token.
package dashboard

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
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

	// ReadOnlyToken, if set, opens a page for a wall screen. It has the verdict, the figures, the members and
	// the keys, but no action, and no body, header or error of a message.
	ReadOnlyToken string

	// Logger gets a line for each action, which says where it came from. The default is slog.Default().
	Logger *slog.Logger

	// Always follows the group from the start. Otherwise that begins with the first request, and ends
	// 10 minutes after the last, so that a dashboard on each member costs nothing while nobody looks.
	Always bool
}

// A Dashboard is an http.Handler. Its links are relative, so it can stand behind http.StripPrefix.
type Dashboard struct {
	cfg         Config
	adminAPI    http.Handler
	readOnlyAPI http.Handler
	recorder    *recorder

	// These let one call at a time read the dead letters, and one the keys that wait.
	readingLetters, readingKeys *semaphore.Weighted
}

// checkTokens says what is wrong with the tokens, without showing them.
func (cfg *Config) checkTokens() error {
	isValid := func(token string) bool {
		return len(token) >= MinToken && !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
	}
	const invalid = "the dashboard's %s must have at least %d characters, of ASCII and without spaces"
	switch {
	case !isValid(cfg.Token):
		return fmt.Errorf(invalid, "token", MinToken)
	case cfg.ReadOnlyToken != "" && !isValid(cfg.ReadOnlyToken):
		return fmt.Errorf(invalid, "read-only token", MinToken)
	case cfg.ReadOnlyToken == cfg.Token:
		return errors.New("the dashboard's read-only token is the same as its admin token, and so would allow every action; choose another")
	}
	return nil
}

// New checks cfg, and returns a Dashboard. The caller must Close it.
func New(cfg Config) (*Dashboard, error) {
	if err := cfg.checkTokens(); err != nil {
		return nil, err
	}
	if cfg.Broker == nil || cfg.Group == "" {
		return nil, errors.New("the dashboard needs a broker and a group")
	}
	target := status.Target{Broker: cfg.Broker, Group: cfg.Group, Topics: cfg.Topics, TopicPattern: cfg.TopicPattern, DeadLetter: cfg.DeadLetter, Decoder: cfg.Decoder}
	if err := target.CheckPattern(); err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default().With("group", cfg.Group))
	d := &Dashboard{cfg: cfg, readingLetters: semaphore.NewWeighted(1), readingKeys: semaphore.NewWeighted(1)}
	d.recorder = newRecorder(target, cfg.Always)
	sameOrigin := http.NewCrossOriginProtection()
	d.adminAPI = sameOrigin.Handler(d.adminRoutes())
	d.readOnlyAPI = sameOrigin.Handler(d.readOnlyRoutes())
	if cfg.Always {
		d.recorder.touch()
	}
	return d, nil
}

// Close stops following the group, and leaves the Broker open.
func (d *Dashboard) Close() { d.recorder.close() }

// Verdict returns the group's verdict and its cause, in the words of "weir status --json". The verdict is
// "unknown" before the first look, and while the group has not been read for 8 s. A call counts as a request.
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
	api := d.apiFor(token)
	if api == nil {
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
		api.ServeHTTP(w, r)
	}
}

// apiFor returns the API that a token opens, or nil.
func (d *Dashboard) apiFor(token string) http.Handler {
	is := func(secret string) bool {
		return secret != "" && subtle.ConstantTimeCompare([]byte(token), []byte(secret)) == 1
	}
	switch {
	case is(d.cfg.Token):
		return d.adminAPI
	case is(d.cfg.ReadOnlyToken):
		return d.readOnlyAPI
	}
	return nil
}
