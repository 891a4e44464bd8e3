package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/status"
)

const (
	maxRequest     = 256 << 10 // room for a corrected body in which JSON escapes every byte
	commandTimeout = 30 * time.Second

	// firstLookPatience is how long a request waits for the first look. After it, the page says that there is none yet.
	firstLookPatience = 4 * time.Second
)

// A request is the JSON body of a POST to the API. Each route uses some of its fields.
type request struct {
	ID       string    `json:"id"`
	Key      *string   `json:"key"`
	KeyPart  string    `json:"key_part"`
	Reason   string    `json:"reason"`
	Error    string    `json:"error"`
	Pattern  string    `json:"pattern"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	Version  string    `json:"version"`
	ReplayID string    `json:"replay_id"`
	After    string    `json:"after"` // the cursor of a page

	Member string `json:"member"`
	Serial int64  `json:"serial"`

	// These are for the keys that wait, with Key, KeyPart and Error.
	Ref    string             `json:"ref"`
	Topic  string             `json:"topic"`
	Tenant string             `json:"tenant"`
	Action fleet.RepairAction `json:"action"`
	Body   *string            `json:"body"`
	Plan   *keys.Plan         `json:"plan"`
}

// A call is a request that has been decoded, with what it takes to answer it.
type call struct {
	request
	http    *http.Request
	ctx     context.Context
	monitor *status.Monitor
}

// adminRoutes returns the API that the page calls with Config.Token.
func (d *Dashboard) adminRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, r *http.Request) { reply(w, d.update(r), nil) })
	mux.Handle("POST /api/letters", handle(d, withDeadLetters(d, listLetters)))
	mux.Handle("POST /api/letter", handle(d, withDeadLetters(d, showLetter)))
	mux.Handle("POST /api/keys", handle(d, withKeys(d, listKeys)))
	mux.Handle("POST /api/key", handle(d, withKeys(d, showKey)))
	mux.Handle("POST /api/preview", handle(d, withKeys(d, previewRepair)))
	mux.Handle("POST /api/replay", handle(d, action(d, withDeadLetters(d, replayLetters))))
	mux.Handle("POST /api/repair", handle(d, action(d, withKeys(d, applyRepair))))
	mux.Handle("POST /api/skip", handle(d, action(d, command(skip))))
	mux.Handle("POST /api/pause", handle(d, action(d, command(setMode(fleet.Pause)))))
	mux.Handle("POST /api/drain", handle(d, action(d, command(setMode(fleet.Drain)))))
	mux.Handle("POST /api/resume", handle(d, action(d, command(setMode(fleet.Run)))))
	return mux
}

// readOnlyRoutes returns the API of Config.ReadOnlyToken. It has one route, so any that is added above is closed to it.
func (d *Dashboard) readOnlyRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, r *http.Request) { reply(w, readOnlyUpdate(d.update(r)), nil) })
	mux.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		d.logFor(r).Warn("dashboard request refused, since its token is read-only")
		http.Error(w, "this token is read-only; messages and actions need the admin token", http.StatusForbidden)
	})
	return mux
}

// update returns the latest Status, and the charts' frames since the last that the page has.
func (d *Dashboard) update(r *http.Request) *update {
	_, looked := d.recorder.touch()
	select {
	case <-looked:
	case <-time.After(firstLookPatience):
	case <-r.Context().Done():
	}
	at, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // without it, all frames are sent
	return d.recorder.since(at)
}

// handle returns a handler that decodes a request, calls fn, and answers with its result as JSON.
func handle[T any](d *Dashboard, fn func(call) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := call{http: r, ctx: r.Context()}
		// A filter that is mistyped must not pick everything.
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&c.request); err != nil {
			http.Error(w, "the request is not what the dashboard sends: "+err.Error(), http.StatusBadRequest)
			return
		}
		c.monitor, _ = d.recorder.touch()
		if c.monitor == nil {
			http.Error(w, "the dashboard is closed", http.StatusServiceUnavailable)
			return
		}
		result, err := fn(c)
		reply(w, result, err)
	}
}

// explain returns an error's text for the page, without any password.
func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the broker does not answer"
	}
	return brokerurl.Redact(err.Error())
}

// reply answers with result as JSON, or with err if there is one.
func reply[T any](w http.ResponseWriter, result T, err error) {
	if err != nil {
		http.Error(w, explain(err), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // it fails only if the browser has gone
}
